"""The canary audit of a run's mechanism. It trains throw-away clients, never the run's model."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.audit.canaries import (
    binned_canaries,
    canaries_for,
    evidence,
    noise_ratio,
    repeat,
    watch,
)
from fedpriv.attacks.audit.result import Audit, GuessCount
from fedpriv.attacks.audit.score import CONFIDENCE, best_threshold, lower_bounds, verdict
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.settings.run import Settings
from fedpriv.jobs.fedavg import terms_over, training_event
from fedpriv.privacy.accounting import guarantee
from fedpriv.privacy.randomness import SecureStream, SeededStream, Stream, seeded_generator
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.runs.guarantees import privacy
from fedpriv.store.run import SavedRun

_NOISE_TOLERANCE = 0.02  # on top of six standard errors
_TRIALS, _CANARIES_IN_A_TRIAL, _CANARIES_BESIDE_TRIALS = 2500, 4096, 1024
_EXACT_ROUNDS = 20


def measure_audit(run: SavedRun, settings: Settings) -> Iterator[Audit]:
    """Yield the result. A failed audit is saved like any other, and then stops the command."""
    if run.recipe.architecture.module:
        raise CannotAttack("Its canaries are built for fedpriv's own models, and not for a module.")
    regions = privacy(run).regions
    spent = {name: math.inf if r.epsilon is None else r.epsilon for name, r in regions.items()}
    name = settings.canary.region or max(spent, key=spent.__getitem__)
    if not regions[name].rounds:
        raise CannotAttack(f"Region {name} released nothing.")
    plan, model = run.recipe.plan(name), run.recipe.architecture.kind
    if plan.summed:
        plan = plan.replace(summed=min(q.terms.summed or 1 for q in run.log().released()[name]))
    rounds, count, trials = regions[name].rounds, settings.canary.count, settings.canary.trials
    if trials is None:
        trials = 0 if count else math.ceil(_TRIALS / plan.rows_per_person)
    if repeats := bool(trials and plan.summed and plan.noise_multiplier):
        # The trials give the bounds, so the rounds need only enough canaries to show a fault.
        settings = settings.replace(canary={"count": count or _CANARIES_BESIDE_TRIALS})
    result = audit(plan, rounds, settings, model)
    if repeats and not result.refuted:
        result = tightened(result, plan, rounds, trials, settings)
    yield result
    if result.refuted:
        raise FedprivError(
            f"THE AUDIT FAILED. {result.note}",
            f"Release nothing from {run.path}: its ε cannot be relied on. Reinstall fedpriv, "
            "audit again, and report the fault if it stays.",
        )


def audit(plan: RegionPlan, rounds: int, settings: Settings, model: str = "dense") -> Audit:
    """Audit `rounds` releases of a region that follows `plan`, for this kind of model."""
    usual = 8192 if model != "dense" else 32_768 if plan.clips_records else 1024
    wanted, delta = settings.canary.count or usual, settings.mechanism.delta
    stages = [(canaries_for(plan, wanted), rounds, "canary")]
    if model != "dense":
        counted, trained = binned_canaries(plan, hidden=model == "wide_deep")
        stages = [(counted, 1, "counted"), (trained, rounds - 1, "canary")]
    shape = math.ceil(wanted / len(stages[0][0].rows)), len(stages[0][0].rows)
    included = seeded_generator(settings.seed, "canary coins").random(shape) < 0.5
    total, ratios, is_secure = np.zeros(included.size), [], settings.randomness == "secure"
    for canaries, count, seed_label in (stage for stage in stages if stage[1]):
        stream_for = partial(_stream, is_secure and not plan.summed, settings.seed, seed_label)
        readings = watch(canaries, included, count, stream_for, settings.trainer, settings)
        total += evidence(canaries, readings)
        ratios += [noise_ratio(canaries, readings)] if canaries.step_noise else []
    if is_secure and plan.summed and plan.noise_multiplier:
        ratios.append(_exact_noise(plan, settings))
    found, event = verdict(total, included.ravel(), delta), training_event(plan, rounds)
    claimed = guarantee(event, delta).epsilon
    ratio, error = max(ratios, key=lambda r: abs(r[0] - 1) - 6 * r[1]) if ratios else (None, 0.0)
    sees = "the sum, less the colluders' shares" if plan.summed else "all that they release"
    result = Audit(
        observer="server",
        region=plan.name,
        epsilon_lower_bound=found.epsilon,
        epsilon_lower_bound_gaussian=found.gaussian_epsilon,
        epsilon_ceiling=found.ceiling,
        claimed_epsilon=claimed,
        delta=delta,
        confidence=CONFIDENCE,
        epsilon_refuted=claimed is not None and found.refutes(claimed, Tradeoff.of(event)),
        noise_ratio=ratio,
        noise_as_claimed=ratio is None or abs(ratio - 1) <= _NOISE_TOLERANCE + 6 * error,
        canaries=included.size,
        tallies=tuple(GuessCount(guesses=t.guesses, right=t.right) for t, _ in found.tests),
        knowledge="The auditor makes up the records and the model of throw-away clients that "
        f"run this region's sampler, clipping and noise, and sees {sees}.",
        note="",
    )
    return result.replace(note=_note(result))


def tightened(
    found: Audit, plan: RegionPlan, rounds: int, trials: int, settings: Settings
) -> Audit:
    """Return the audit of shared noise with its lower bounds taken from repeated trials.

    Gaussian rounds add up to one with less noise, and the shares to one region's whole noise. A
    trial runs that one answer. Faults that span rounds or regions are left to `found`.
    """
    precision = sum(n / each.noise_multiplier**2 for each, n in terms_over(plan, rounds))
    pooled = _alone(plan).replace(noise_multiplier=precision**-0.5, class_weights=None)
    canaries = canaries_for(pooled, _CANARIES_IN_A_TRIAL)
    shift, count = plan.rows_per_person * precision**0.5, trials * len(canaries.rows)
    threshold = best_threshold(shift, count, found.delta)
    counts = repeat(canaries, trials, threshold, settings.seed, settings)
    least, gaussian = lower_bounds(counts, found.delta)
    perfect = counts[:, [1, 1, 3, 3]]
    perfect[:, 2] = 0
    result = found.replace(
        epsilon_lower_bound=least,
        epsilon_lower_bound_gaussian=gaussian,
        epsilon_ceiling=lower_bounds(perfect, found.delta)[0],
        epsilon_refuted=found.claimed_epsilon is not None and least > found.claimed_epsilon,
        trials=trials,
        knowledge=f"{found.knowledge} The bounds come from {trials:,} more trials, each of one "
        "round with the noise that all rounds and regions leave together.",
    )
    return result.replace(note=_note(result))


def _alone(plan: RegionPlan) -> RegionPlan:
    """Return the plan of a sum in which all other regions collude, so that one adds all noise."""
    return plan.replace(summed=2, colluders=1)


def _exact_noise(plan: RegionPlan, settings: Settings) -> tuple[float, float]:
    """Return `noise_ratio` for the exact sampler, which is too slow to draw every share."""
    canaries = canaries_for(_alone(plan), _CANARIES_IN_A_TRIAL)
    nobody = np.zeros((1, len(canaries.rows)), bool)
    readings = watch(canaries, nobody, _EXACT_ROUNDS, lambda *_: SecureStream(), "fused", settings)
    return noise_ratio(canaries, readings)


def _stream(is_secure: bool, seed: int, purpose: str, client: int, number: int) -> Stream:
    return SecureStream() if is_secure else SeededStream(seed, purpose, client, number)


def _note(result: Audit) -> str:
    claimed = result.claimed_epsilon
    sentences = [
        f"With {CONFIDENCE:.0%} confidence ε is at least {result.epsilon_lower_bound:.3g}, and "
        f"at least {result.epsilon_lower_bound_gaussian:.3g} if the mechanism's trade-off "
        "curve is that of a Gaussian."
    ]
    if claimed is None:
        sentences.append("This run claims no ε.")
    elif result.epsilon_refuted:
        sentences.append(f"That refutes the claimed ε of {claimed:.3g}.")
    else:
        sentences.append(f"The claimed ε of {claimed:.3g} is not refuted, which does not prove it.")
    if claimed is None or claimed >= result.epsilon_ceiling:
        most = f"{result.epsilon_ceiling:.3g}"
        sentences.append(f"Even with every guess right, the first figure would be only {most}.")
    if not result.noise_as_claimed:
        sentences.append(f"The noise measures {result.noise_ratio:.3g} times what is claimed.")
    return " ".join(sentences)
