"""summary.json: a run's results in one file, rebuilt from the run's folder."""

import shlex
from typing import get_args

from fedpriv.core import files
from fedpriv.core.files import Json
from fedpriv.core.saved_run import SavedRun
from fedpriv.core.settings.overrides import overrides, repeat_command
from fedpriv.core.settings.run import AttackName, Settings
from fedpriv.study.guarantees import privacy

FORMAT = 1
FILE = "summary.json"


def write_summary(run: SavedRun) -> Json:
    manifest, results, rounds = run.manifest, run.results(), run.rounds()[1:]
    attacks = {name: results.pop(name) for name in get_args(AttackName) if name in results}
    summary = {
        "format": FORMAT,
        "command": _command(run),
        "dataset": {
            "name": run.settings.dataset.name,
            "rows": manifest.rows,
            "fingerprint": manifest.fingerprint,
            "regions": {
                plan.name: {"train": plan.rows, "test": manifest.test_rows.get(plan.name)}
                for plan in run.recipe.regions
            },
        },
        "training": {
            "rounds": len(rounds),
            "learning_rate": run.recipe.regions[0].learning_rate,
            "batch_size": max(plan.batch_size for plan in run.recipe.regions),
            "aggregation": run.recipe.aggregation,
            "seconds_per_round": sum(saved.seconds for saved in rounds) / len(rounds),
            "bytes_to_regions": sum(saved.bytes_to_regions for saved in rounds),
            "bytes_from_regions": sum(saved.bytes_from_regions for saved in rounds),
            "failures": {str(saved.number): saved.failures for saved in rounds if saved.failures},
        },
        **results,
        "privacy": privacy(run),
        "attacks": attacks,
    }
    files.write_json(run.path / FILE, summary)
    return summary


def _command(run: SavedRun) -> str:
    if run.manifest.origin == "simulation":
        return repeat_command(run.settings)
    # The kit decides these for a deployment.
    decided = {"dataset", "out", "randomness", "attacks"}
    words = overrides(run.settings.replace(**{key: getattr(Settings(), key) for key in decided}))
    return shlex.join(["fedpriv", "deploy", "submit", "KIT", *words])


def read_summary(run: SavedRun) -> Json:
    return files.read_versioned(run.path / FILE, FORMAT)
