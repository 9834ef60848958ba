"""summary.json: a run's results in one file, rebuilt from the run's folder."""

import math
import shlex

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.core.settings.overrides import overrides, repeat_command
from fedpriv.core.settings.run import Settings
from fedpriv.privacy.accounting import guarantee
from fedpriv.runs.guarantees import caveats, privacy, region_events, worst
from fedpriv.runs.results import DatasetSummary, RegionSizes, SavedResults, Summary, TrainingSummary
from fedpriv.store import truth
from fedpriv.store.older import verify
from fedpriv.store.run import SUMMARY, SavedRun

FORMAT = 1
FILE = SUMMARY


def write_summary(run: SavedRun) -> Summary:
    results, rounds = SavedResults.of(run), run.rounds()[1:]
    summary = Summary(
        **results.given(),
        format=FORMAT,
        command=_command(run),
        run=run.manifest.id,
        dataset=_dataset(run),
        training=TrainingSummary(
            rounds=len(rounds),
            learning_rate=run.recipe.regions[0].learning_rate,
            batch_size=max(plan.batch_size for plan in run.recipe.regions),
            aggregation=run.recipe.aggregation,
            seconds_per_round=sum(saved.seconds for saved in rounds) / len(rounds),
            bytes_to_regions=sum(saved.bytes_to_regions for saved in rounds),
            bytes_from_regions=sum(saved.bytes_from_regions for saved in rounds),
            failures={str(saved.number): saved.failures for saved in rounds if saved.failures},
        ),
        privacy=privacy(run),
    )
    files.write_json(run.path / FILE, stored := files.with_checksum(summary.to_dict()))
    return summary.model_copy(update={"sha256": stored["sha256"]})


def _dataset(run: SavedRun) -> DatasetSummary:
    manifest, name = run.manifest, run.settings.dataset.name
    if not run.in_a_study and (exact := truth.exact_sizes(run)):
        fingerprint, sizes = exact
        rows = sum(map(sum, sizes.values()))
        regions = {each: RegionSizes(train=own[0], test=own[1]) for each, own in sizes.items()}
    else:
        fingerprint, rows = manifest.fingerprint, manifest.rows
        regions = {
            plan.name: RegionSizes(train=plan.rows, test=manifest.test_rows.get(plan.name))
            for plan in run.recipe.regions
        }
    return DatasetSummary(name=name, rows=rows, fingerprint=fingerprint, regions=regions)


def _command(run: SavedRun) -> str:
    if run.manifest.origin == "simulation":
        return repeat_command(run.settings)
    # The kit decides these for a deployment.
    decided = {"dataset", "out", "randomness", "attacks"}
    words = overrides(run.settings.replace(**{key: getattr(Settings(), key) for key in decided}))
    return shlex.join(["fedpriv", "deploy", "submit", "KIT", *words])


def read_summary(run: SavedRun) -> Summary:
    stored = stored_summary(run)
    try:
        return Summary.from_dict(stored)
    except FedprivError as error:
        raise files.damaged(run.path / FILE) from error


def stored_summary(run: SavedRun) -> Json:
    """Return the content of summary.json, if it is this run's and unchanged."""
    summary = files.read_versioned(run.path / FILE, FORMAT)
    verify(run)
    if "run" in summary or "sha256" in summary or run.manifest.format > 1:
        sound = files.is_intact(summary) and summary.get("run") == run.manifest.id
    else:
        sound = _agrees(run, summary)
        if sound and run.manifest.origin == "deployment":
            summary["privacy"] = privacy(run).to_dict()  # format 1 left the counts out of ε
    if not sound:
        raise FedprivError(
            f"{run.path / FILE} is not as this fedpriv writes it: "
            "it is damaged, was edited, or comes from another run.",
            "`fedpriv resume` writes it again.",
        )
    return summary


def _agrees(run: SavedRun, summary: Json) -> bool:
    """Hold a summary without a checksum against the files that it was made from."""
    try:
        stated, said = summary["privacy"], {**summary, **summary["attacks"]}
        if summary["dataset"] != _dataset(run).to_dict() or any(
            said.get(name) != result for name, result in run.results().items()
        ):
            return False
        delta = run.settings.mechanism.delta
        spent = {name: guarantee(each, delta).epsilon for name, each in region_events(run).items()}
        pairs = [(stated["regions"][name]["epsilon"], value) for name, value in spent.items()]
        return caveats(run).keys() <= set(stated["caveats"]) and all(
            math.isclose(*(math.inf if each is None else each for each in pair), rel_tol=0.01)
            for pair in [*pairs, (stated["epsilon"], worst(list(spent.values())))]
        )
    except (KeyError, TypeError):
        return False
