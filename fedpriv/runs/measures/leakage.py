"""Bayesian leakage of a saved run for each observer: measured from below, proven from above."""

from collections.abc import Sequence

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.leakage import Trials, fit_attacker
from fedpriv.attacks.results import (
    Leakage,
    LeakageLimit,
    MeasuredLeakage,
    RecordLeakage,
    SkippedLeakage,
)
from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import track
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.base import HONEST_OBSERVERS, Observer
from fedpriv.core.settings.run import Settings
from fedpriv.privacy import leakage as scale
from fedpriv.privacy.tolerance import Tolerance
from fedpriv.runs.bounds import BASES, bound_for, region_risks
from fedpriv.runs.measures.leakage_replays import Replay
from fedpriv.store.run import SavedRun

_RECORDS = ("exposed", "typical")
_TRIALS_AT_ONCE = 10
_FPR = Tolerance().fpr


def check_leakage(settings: Settings, recipe: Recipe) -> None:
    wanted = settings.leakage
    if wanted.rounds > recipe.rounds:
        raise FedprivError(
            f"leakage.rounds is {wanted.rounds}, but the run has only {recipe.rounds} rounds.",
            f"Use at most {recipe.rounds}.",
        )
    observers = [
        name for name in HONEST_OBSERVERS if not _why_untested(name, recipe, wanted.rounds)
    ]
    # Besides the stored views, fitting holds some copies of one in double precision.
    vectors = len(observers) * (1 + len(_RECORDS)) * _views(wanted.rounds) + 6
    needed = wanted.trials * vectors * recipe.architecture.size * 4 // 2**20 + 1
    if needed > settings.memory_mb:
        raise FedprivError(
            f"{wanted.trials:,} leakage trials need {needed:,} MB, "
            f"and memory_mb is {settings.memory_mb:,}.",
            "Lower leakage.trials, or raise memory_mb.",
        )


def measure_leakage(run: SavedRun, settings: Settings) -> Leakage:
    wanted, recipe = settings.leakage, run.recipe
    risks = region_risks(run, _FPR, settings.mechanism.delta)
    asked = [plan for number in range(1, wanted.rounds + 1) for plan in recipe.asked(number)]
    victim = max(asked, key=lambda plan: (risks[plan.name].leakage, -plan.rows)).name
    untested = {name: _why_untested(name, recipe, wanted.rounds) for name in HONEST_OBSERVERS}
    tested = [name for name in HONEST_OBSERVERS if not untested[name]]
    try:
        seen = _observe(Replay(run, settings, victim), tested, wanted.trials)
    except CannotAttack as refusal:
        untested |= dict.fromkeys(tested, str(refusal))
    alpha = (1 - wanted.confidence) / len(_RECORDS)  # so that the records' bounds hold together
    observers: dict[Observer, MeasuredLeakage | SkippedLeakage] = {}
    for name in HONEST_OBSERVERS:
        bound = bound_for(run, name, _FPR, settings.mechanism.delta)
        limit = LeakageLimit(
            upper_bound=bound.risk.leakage,
            upper_guessing_accuracy=bound.risk.guessing_accuracy,
            basis=bound.basis,
            note=BASES[bound.basis],
        )
        if reason := untested[name]:
            observers[name] = SkippedLeakage(**limit.given(), skipped=reason)
        else:
            observers[name] = _measured(seen[name], alpha, limit)
    # The ceiling is the lower bound of an attacker who is sure, and right, in every held-out trial.
    right = np.ones(wanted.trials - wanted.trials // 2)
    surest = scale.belief_lower_limit(right, 1 - right, 1.0, alpha)
    return Leakage(
        **wanted.to_dict(),
        region=victim,
        maximum=scale.TOTAL_LEAKAGE,
        ceiling=scale.leakage_of(surest),
        knowledge="The attacker knows every record, the recipe and the initial model, and "
        "must tell whether one record was used. It knows neither batches nor noise.",
        observers=observers,
    )


def _why_untested(observer: Observer, recipe: Recipe, rounds: int) -> str | None:
    if observer == "server" and recipe.aggregation == "ckks":
        return "The server holds only ciphertexts."
    if observer == "region" and len(recipe.regions) == 1:
        return "There is no other region to observe."
    if observer == "model" and rounds < recipe.rounds:
        return f"Only a replay of all rounds has a final model: set leakage.rounds={recipe.rounds}."
    return None


def _views(rounds: int) -> int:
    """Return the first round and the sum of all. Later rounds add signal, but also noise."""
    return min(rounds, 2)


def _measured(seen: Floats, alpha: float, limit: LeakageLimit) -> MeasuredLeakage:
    """Return the lower bounds of each record, wrong with chance `alpha`, and the larger."""
    records = {}
    for world, record in enumerate(_RECORDS, 1):
        fitting, held_out = Trials(seen[:, 0], seen[:, world]).split(len(seen) // 2)
        attacker = fit_attacker(fitting)
        present, absent = map(attacker.probabilities, (held_out.present, held_out.absent))
        belief = scale.belief_lower_limit(present, absent, attacker.cap, alpha)
        records[record] = RecordLeakage(
            lower_bound=scale.leakage_of(belief),
            estimate=scale.leakage_of(float(scale.trial_beliefs(present, absent).mean())),
            lower_guessing_accuracy=scale.accuracy_lower_limit(present, absent, alpha),
        )
    largest = {
        key: max(vars(one)[key] for one in records.values()) for key in RecordLeakage.model_fields
    }
    refuted = largest["lower_bound"] > limit.upper_bound
    return MeasuredLeakage(**limit.given(), **largest, records=records, refuted=refuted)


def _observe(replay: Replay, observers: Sequence[Observer], trials: int) -> dict[Observer, Floats]:
    """What each observer saw, as (trial, world, view, parameter)."""
    shape = (trials, 1 + len(replay.targets), _views(replay.rounds), len(replay.initial))
    seen = {name: np.zeros(shape, np.float32) for name in observers}
    for start in track(range(0, trials if observers else 0, _TRIALS_AT_ONCE), "Leakage"):
        chunk = range(start, min(start + _TRIALS_AT_ONCE, trials))
        for worlds in replay.play(chunk):
            for name in observers:
                part = seen[name][chunk.start : chunk.stop]
                views = np.array([replay.view(name, each) for each in worlds])
                # Whoever gets the final model never saw the first round.
                first = worlds[0].number == 1 or name == "model"
                part[:, :, 0 if first else -1 :] += views.reshape(*part.shape[:2], 1, -1)
    if not all(np.isfinite(views).all() for views in seen.values()):
        raise FedprivError(
            "Training diverged in a replay for the leakage.", "Lower train.learning_rate."
        )
    return seen
