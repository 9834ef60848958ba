"""The canary audit of a run's mechanism. It trains throw-away clients, never the run's model."""

import math
from collections.abc import Iterator

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.audit.attack import canaries_for, evidence, noise_ratio, watch
from fedpriv.attacks.audit.result import Audit, GuessCount
from fedpriv.attacks.audit.score import CONFIDENCE, verdict
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.settings.run import Settings
from fedpriv.core.stored.run import SavedRun
from fedpriv.privacy.accounting import guarantee, training_event
from fedpriv.privacy.randomness import SecureStream, SeededStream, Stream, seeded_generator
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.runs.guarantees import privacy

_NOISE_TOLERANCE = 0.02  # on top of six standard errors


def measure_audit(run: SavedRun, settings: Settings) -> Iterator[Audit]:
    """Yield the result. A failed audit is saved like any other, and then stops the command."""
    regions = privacy(run).regions
    spent = {name: math.inf if r.epsilon is None else r.epsilon for name, r in regions.items()}
    name = settings.canary.region or max(spent, key=spent.__getitem__)
    if not regions[name].rounds:
        raise CannotAttack(f"Region {name} released nothing.")
    yield (result := audit(run.recipe.plan(name), regions[name].rounds, settings))
    if result.refuted:
        raise FedprivError(
            f"THE AUDIT FAILED. {result.note}",
            f"Release nothing from {run.path}: its ε cannot be relied on. Reinstall fedpriv, "
            "audit again, and report the fault if it stays.",
        )


def audit(plan: RegionPlan, rounds: int, settings: Settings) -> Audit:
    """Audit `rounds` releases of a region that follows `plan`, on the trainer in `settings`."""
    wanted = settings.canary.count or (32_768 if plan.mechanism == "dp_sgd" else 1024)
    canaries, delta = canaries_for(plan, wanted), settings.mechanism.delta
    shape = math.ceil(wanted / len(canaries.rows)), len(canaries.rows)
    included = seeded_generator(settings.seed, "canary coins").random(shape) < 0.5

    def stream_for(client: int, number: int) -> Stream:
        secure = settings.randomness == "secure"
        return SecureStream() if secure else SeededStream(settings.seed, "canary", client, number)

    readings = watch(canaries, included, rounds, stream_for, settings.trainer, settings)
    found = verdict(evidence(canaries, readings), included.ravel(), delta)
    event = training_event(plan, rounds)
    claimed = guarantee(event, delta).epsilon
    ratio, error = noise_ratio(canaries, readings) if canaries.step_noise else (None, 0.0)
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
        "run this region's sampler, clipping and noise, and sees all that they release.",
        note="",
    )
    return result.replace(note=_note(result))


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
        sentences.append(f"The first bound cannot exceed {result.epsilon_ceiling:.3g}.")
    if not result.noise_as_claimed:
        sentences.append(f"The noise measures {result.noise_ratio:.3g} times what is claimed.")
    return " ".join(sentences)
