"""Whether a run's files are as it wrote them. A changed one could lower the ε that is reported.

Format 2 has checksums. Format 1 has none, so its files are held against one another.
"""

import contextlib
import math
from collections import Counter

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.models.planning import region_plans, schedule
from fedpriv.privacy.accounting import epsilon, training_event
from fedpriv.privacy.calibration import SMALLEST_NOISE
from fedpriv.runs.create import stream_salt
from fedpriv.store.run import MANIFEST, REQUESTS, SUMMARY, SavedRun

_OUT_OF_REACH = 1000.0


def verify(run: SavedRun) -> None:
    """Raise if `run.json` or `requests.json` contradicts the rest of the run."""
    if run.manifest.format > 1:
        return
    try:
        sound = _follows_from_settings(run) and _has_its_sizes(run)
    except FedprivError as error:
        raise files.damaged(run.path / MANIFEST) from error
    if not sound:
        raise files.damaged(run.path / MANIFEST)
    planned = {
        (number, plan.name)
        for number in range(1, run.recipe.rounds + 1)
        for plan in run.recipe.asked(number)
    }
    replied = {
        (number, name)
        for number in range(1, run.finished_rounds() + 1)
        if run.has_round(number)
        for name in run.round(number).weights
    }
    try:
        sound = replied <= set(run.requests()) <= planned
    except (KeyError, TypeError):
        sound = False
    if not sound:
        raise files.damaged(run.path / REQUESTS)
    if (run.path / SUMMARY).exists() and not _as_summarised(run):
        raise FedprivError(
            f"{run.path / MANIFEST} and {SUMMARY} disagree on what was spent: one is damaged, was "
            "edited, or comes from another run.",
            f"Restore them from a copy. If you know {SUMMARY} to be the wrong one, delete it.",
        )


def _follows_from_settings(run: SavedRun) -> bool:
    manifest, recipe, mechanism = run.manifest, run.recipe, run.settings.mechanism
    if manifest.origin == "simulation" and manifest.stream_salt != stream_salt(
        run.settings, manifest.fingerprint
    ):
        return False
    sizes = {plan.name: plan.rows for plan in recipe.regions}
    settings = run.settings  # format 1 has these defaults: keep them here if they change
    chosen = {"learning_rate", *(["noise_multiplier"] if mechanism.epsilon else [])}
    expected = region_plans(settings, sizes, manifest.table_schema.rows_per_person)
    if recipe.schedule != schedule(settings, len(sizes)) or any(
        plan.model_dump(exclude=chosen) != other.model_dump(exclude=chosen)
        for plan, other in zip(recipe.regions, expected, strict=True)
    ):
        return False
    if (target := mechanism.epsilon) is None:
        return True
    rounds = Counter(position for asked in recipe.schedule for position in asked)
    for position, plan in enumerate(recipe.regions):
        spent = epsilon(training_event(plan, max(1, rounds[position])), mechanism.delta)
        # A target that is out of reach protects nobody, and leaves no figure to hold it against.
        if plan.noise_multiplier > SMALLEST_NOISE and not math.isclose(
            min(spent, _OUT_OF_REACH), min(target, _OUT_OF_REACH), rel_tol=0.05
        ):
            return False
    return True


def _as_summarised(run: SavedRun) -> bool:
    """A summary that cannot be read contradicts nothing: resuming writes it again."""
    releases = run.releases()
    with contextlib.suppress(FedprivError, KeyError, TypeError):
        stated = files.read_json(run.path / SUMMARY)["privacy"]
        return stated["delta"] == run.settings.mechanism.delta and all(
            stated["regions"][plan.name]["noise_multiplier"] == plan.noise_multiplier
            and stated["regions"][plan.name]["rounds"] <= releases[plan.name]
            for plan in run.recipe.regions
        )
    return True


def _has_its_sizes(run: SavedRun) -> bool:
    manifest = run.manifest
    sizes = {plan.name: plan.rows for plan in run.recipe.regions}
    if manifest.origin == "deployment":
        return run.settings.randomness == "secure" and manifest.fingerprint == files.digest(
            [manifest.table_schema.to_dict(), sizes]
        )
    return sum(sizes.values()) + sum(manifest.test_rows.values()) <= manifest.rows
