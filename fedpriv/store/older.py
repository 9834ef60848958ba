"""What earlier releases stored, translated into today's form when it is opened.

Their rules and defaults are written out here, so that no change of today's can alter an old run.
"""

import contextlib
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Json
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.settings.overrides import key_of
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.privacy.terms import GaussianNoise, composed, event_of
from fedpriv.queries.by_recipe import queries_in
from fedpriv.queries.scores import AccuracyQuery
from fedpriv.store.log import Asked

if TYPE_CHECKING:
    from fedpriv.privacy.spends import Purpose
    from fedpriv.store.run import SavedRun

# The settings of format 1 that decided a training, with their defaults.
_FIRST_DEFAULTS: Json = {
    "model": {"hidden": [64]},
    "train": {"rounds": 30, "local_epochs": 1}
    | dict.fromkeys(("learning_rate", "batch_size", "local_steps")),
    "mechanism": {"name": "dp_sgd", "delta": 1e-5}
    | dict.fromkeys(("noise_multiplier", "epsilon", "clip_norm", "share")),
    "aggregation": {"name": "plain", "min_regions": None},
    "federation": {"weighting": "equal", "fraction": 1.0},
}
_FIRST_SPLIT = ("regions", "skew", "rows", "test_share", "shadow_share")
_FIRST_SMALLEST_NOISE, _OUT_OF_REACH = 0.1, 1000.0


def manifest(content: Json, folder: Path) -> Json:
    """Return the content of a run.json."""
    if content["format"] >= 3:
        return content
    settings, plans = content["settings"], content["recipe"]["regions"]
    settings["model"].setdefault("name", "dense")
    for plan in plans:
        if counting := plan.pop("counting", None):
            plan["counting_noise_ratio"] = counting["noise_ratio"]
    if content["origin"] == "simulation":
        scored = content["format"] == 2 and settings["dataset"]["test_share"] > 0
    else:  # The ledgers were noted after the scoring, and only noisy tables gave margins.
        began = _unchecked(folder / "requests.json").get("scorings")
        stopped = began and not (folder / "ledgers.json").exists()
        scored = stopped or _unchecked(folder / "results/utility.json").get("margins")
    return {**content, "uncharged_facts": True, "scored": bool(scored)}


def log(run: "SavedRun") -> Json | None:
    """Return the log of a run that recorded only who was asked, or None if it records the queries.

    A request for scores kept its noise alone, and stands here as one for the accuracy.
    """
    if run.manifest.format >= 3:
        return None
    unstarted = not (run.path / "requests.json").exists() and run.finished_rounds() == 0
    content = {"requests": []} if unstarted else run.read_json("requests.json")
    if "queries" in content:
        return content
    recipe, translated = run.recipe, run.manifest.new_log()
    on_nodes = run.manifest.origin == "deployment"
    repeatable = run.settings.randomness == "seeded" or (
        on_nodes and recipe.aggregation == "pinned"
    )
    try:
        for request in content["requests"]:
            number, names = request["round"], request["regions"]
            # As they would be sent today, so that a round asked again is known for that.
            planned = queries_in(recipe, number, run.settings.trainer)
            queries = {name: planned[name].among(len(names)) for name in names}
            translated.add(Asked(number, queries, repeatable=repeatable))
    except (LookupError, TypeError, ValueError, FedprivError) as error:
        raise files.damaged(run.path / "requests.json") from error
    usual = recipe.regions[0]
    for later, noises in enumerate(content.get("scorings") or _first_scorings(run), 1):
        terms: Json = {"rows_per_person": usual.rows_per_person}
        if usual.colluders:
            terms |= {"summed": len(noises), "colluders": usual.colluders}
        scorings = {
            name: AccuracyQuery(
                architecture=recipe.architecture,
                noise=GaussianNoise(noise_multiplier=noise, **terms),
            )
            for name, noise in noises.items()
        }
        translated.add(Asked(recipe.rounds + later, scorings))
    return translated.to_dict()


def purpose(content: Json) -> Json:
    """Return what a ledger's entry was spent on."""
    release = content["release"]
    if "kind" in content or not content["run"]:
        return content
    if "noise" in release:
        kind = "calibration" if "bands" in release else "accuracy"
        kept = {key: release[key] for key in release.keys() - {"noise", "bands", "cut", "groups"}}
        release = {"noise_multiplier": release["noise"], **kept}
    else:
        kind = "counts" if release.get("counts") else "training"
        release = {key: release[key] for key in release.keys() - {"counts", "counting"}}
    return {**content, "kind": kind, "release": release}


def is_reply_to(ledger_format: int, paid: "Purpose", asked: "Purpose", in_clear: bool) -> bool:
    """Whether a reply that an earlier release stored may be sent again, for nothing.

    Its key is the hash of a request in another form. Repeating a reply `in_clear` releases
    nothing new. In a hidden sum it might meet other regions, weights or masks than it did, and the
    difference of the two sums would expose it.
    """
    return ledger_format < 3 and in_clear and paid == asked


def job_words(sweep_format: int, words: Sequence[str]) -> list[str]:
    """Return the words under which a sweep's unstarted job runs as the sweep meant it to."""
    usual = ["randomness=seeded", "dataset.schema=inferred"]
    implied = usual if sweep_format == 1 and "dataset=table" in words else []
    return [*words, *(word for word in implied if key_of(word) not in map(key_of, words))]


def lost_its_counts(run: "SavedRun") -> bool:
    """Whether a binned model went on after its counts were lost, as format 2 let it."""
    counted = run.recipe.architecture.binning and run.finished_rounds()
    return bool(counted) and not run.round(1).weights


def require_counts(run: "SavedRun") -> None:
    if lost_its_counts(run):
        raise FedprivError(
            f"The counting round of {run.path} was interrupted, and the run went on with "
            "even counts in place of the real ones. Its effects would be wrong.",
            "Train again into a new folder.",
        )


def verify(run: "SavedRun") -> None:
    """Raise if the files of a run of format 1, which have no checksums, contradict one another."""
    if run.manifest.format > 1:
        return
    if not (_has_its_salt(run) and _follows_from_settings(run) and _has_its_sizes(run)):
        raise files.damaged(run.path / "run.json")
    recipe, numbers = run.recipe, range(1, run.recipe.rounds + 1)
    planned = {(number, plan.name) for number in numbers for plan in recipe.asked(number)}
    saved = (run.round(number) for number in numbers if run.has_round(number))
    replied = {(each.number, name) for each in saved for name in each.weights}
    logged = {
        (asked.round, name)
        for asked in run.log().requests
        for name, query in asked.queries.items()
        if query.is_update
    }
    if not replied <= logged <= planned:
        raise files.damaged(run.path / "requests.json")
    if not _as_summarised(run):
        raise FedprivError(
            f"{run.path / 'run.json'} and summary.json disagree on what was spent: one is damaged, "
            "was edited, or comes from another run.",
            "Restore them from a copy. If you know summary.json to be the wrong one, delete it.",
        )


def _unchecked(path: Path) -> Json:
    """Whoever uses such a file later checks it."""
    with contextlib.suppress(FedprivError):
        return files.read_json(path)
    return {}


def _first_scorings(run: "SavedRun") -> list[dict[str, float]]:
    """Format 1 did not record that it had asked nodes for scores, but it kept the result."""
    first_on_nodes = (run.manifest.format, run.manifest.origin) == (1, "deployment")
    if not first_on_nodes or run.recipe.aggregation == "ckks":
        return []
    if not (utility := run.results().get("utility")):
        return []
    # A region's own copy has replaced that result by exact figures, and with it the list.
    names = utility.get("scored_by") or (run.recipe.names if utility.get("regions") else ())
    return [{name: _first_scoring_noise(run, run.recipe.plan(name)) for name in names}]


def _first_scoring_noise(run: "SavedRun", plan: RegionPlan) -> float:
    """A fiftieth of the training's cost to a ledger, or less until its ε was the training's."""
    from fedpriv.privacy.accounting import epsilon
    from fedpriv.privacy.budget import cost

    rounds, delta = max(1, run.recipe.rounds_of(plan.name)), run.settings.mechanism.delta
    noise = 1 / math.sqrt(0.02 * rounds * cost(plan, 2))
    training = epsilon(composed([(plan, rounds)]), delta)
    while noise and epsilon(event_of(GaussianNoise(noise_multiplier=noise)), delta) > training:
        noise *= 1.5
    return noise * plan.rows_per_person


def _has_its_salt(run: "SavedRun") -> bool:
    """A noisy simulation's salt is a digest of its settings, and so shows a change of them."""
    if run.manifest.origin != "simulation" or not run.settings.mechanism.adds_noise:
        return run.manifest.stream_salt == ""
    stored = run.settings.to_full_dict()
    decisive: Json = {"dataset": {key: stored["dataset"][key] for key in _FIRST_SPLIT}}
    for section, defaults in _FIRST_DEFAULTS.items():
        own = stored[section]
        if changed := {key: own[key] for key, default in defaults.items() if own[key] != default}:
            decisive[section] = changed
    return run.manifest.stream_salt == files.digest([decisive, run.manifest.fingerprint])


def _follows_from_settings(run: "SavedRun") -> bool:
    recipe, settings = run.recipe, run.settings
    regions, generator = len(recipe.regions), seeded_generator(settings.seed, "schedule")
    asked = max(1, round(settings.federation.fraction * regions))
    schedule = tuple(
        tuple(sorted(generator.permutation(regions)[:asked].tolist()))
        for _ in range(settings.train.rounds or 0)
    )
    expected = _first_plans(run, [plan.rows for plan in recipe.regions])
    return recipe.schedule == schedule and all(
        plan.model_dump(include=set(fields)) == fields and _meets_its_epsilon(run, plan)
        for plan, fields in zip(recipe.regions, expected, strict=True)
    )


def _first_plans(run: "SavedRun", sizes: Sequence[int]) -> list[dict[str, Any]]:
    """Return the fields of each region's plan that followed from the settings and the sizes."""
    train, mechanism, typical = run.settings.train, run.settings.mechanism, statistics.median(sizes)
    usual_batch = 2 ** round(math.log2(max(min(typical / 16, 256), typical / 256, 8)))
    batch = train.batch_size or min(usual_batch, 4096)
    noises = mechanism.multipliers or (2.0 if mechanism.adds_noise else 0.0,)
    return [
        {
            "batch_size": min(batch, rows),
            "steps": train.local_steps or train.local_epochs * math.ceil(rows / batch),
            "mechanism": mechanism.name,
            "clip_norm": mechanism.clip_norm
            or {"dp_sgd": 1.0, "gaussian": 0.05}.get(mechanism.name),
            "share": mechanism.share or (0.1 if mechanism.name == "sparse" else 1.0),
            "rows_per_person": run.manifest.table_schema.rows_per_person,
            **({} if mechanism.epsilon else {"noise_multiplier": noises[at % len(noises)]}),
        }
        for at, rows in enumerate(sizes)
    ]


def _meets_its_epsilon(run: "SavedRun", plan: RegionPlan) -> bool:
    """A target that is out of reach protects nobody, and leaves no figure to hold it against."""
    from fedpriv.privacy.accounting import epsilon

    mechanism, rounds = run.settings.mechanism, max(1, run.recipe.rounds_of(plan.name))
    if mechanism.epsilon is None or plan.noise_multiplier <= _FIRST_SMALLEST_NOISE:
        return True
    spent = min(epsilon(composed([(plan, rounds)]), mechanism.delta), _OUT_OF_REACH)
    return math.isclose(spent, min(mechanism.epsilon, _OUT_OF_REACH), rel_tol=0.05)


def _has_its_sizes(run: "SavedRun") -> bool:
    stored, sizes = run.manifest, {plan.name: plan.rows for plan in run.recipe.regions}
    if stored.origin == "simulation":
        return sum(sizes.values()) + sum(stored.test_rows.values()) <= stored.rows
    fingerprint = files.digest([stored.table_schema.to_dict(), sizes])
    return run.settings.randomness == "secure" and stored.fingerprint == fingerprint


def _as_summarised(run: "SavedRun") -> bool:
    """A summary that is missing or cannot be read contradicts nothing: resuming writes it again."""
    releases = {name: asked.total() for name, asked in run.log().released().items()}
    with contextlib.suppress(KeyError, TypeError):
        stated = _unchecked(run.path / "summary.json")["privacy"]
        return stated["delta"] == run.settings.mechanism.delta and all(
            stated["regions"][plan.name]["noise_multiplier"] == plan.noise_multiplier
            and stated["regions"][plan.name]["rounds"] <= releases.get(plan.name, 0)
            for plan in run.recipe.regions
        )
    return True
