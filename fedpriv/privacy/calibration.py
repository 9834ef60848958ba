"""From a tolerated risk to the least noise that meets it."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from dp_accounting import DpEvent
from scipy.optimize import brentq

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import RegionPlan
from fedpriv.privacy.accounting import Counts, step_counts, track_regions

SMALLEST_NOISE, _MOST_NOISE = 0.1, 1e6
_USUAL_NOISE, _USUAL_SLOPE = 8.0, -1.1  # of the risk over the noise, on a log scale
# With more different regions than this, a risk may stay a little below its limit. A guess from
# the regions beside it then mostly holds, at a third of the cost of proving it the least.
_MOST_EXACT, _SLACK = 10, 0.004


def calibrated(
    plans: Sequence[RegionPlan],
    rounds: Sequence[int],
    event_of: Callable[[RegionPlan, int], DpEvent],
    spent: Callable[[DpEvent], float],
    budget: str,
) -> list[RegionPlan]:
    """Return each plan with the least noise of four digits at which its rounds stay in budget.

    `event_of` gives what so many rounds of a plan release, `spent` the fraction of the budget that
    this takes, and `budget` the budget's wording.
    """

    def event(at: int, noise: float) -> DpEvent:
        return event_of(plans[at].replace(noise_multiplier=noise), rounds[at])

    def share(at: int, noise: float) -> float:
        return min(spent(event(at, noise)), 1e12)

    kinds = [step_counts(event(at, 1.0)) for at in range(len(plans))]
    exposure = list(map(_log_exposure, plans, rounds))
    distinct = sorted(
        {kind: at for at, kind in enumerate(kinds)}.values(), key=exposure.__getitem__
    )
    order, slack = _ends_then_halves(distinct), _SLACK * (len(distinct) > _MOST_EXACT)
    noises: dict[Counts, float] = {}
    ideal: dict[float, float] = {}  # by exposure, the log of the noise that aims best
    for at, plan in zip(
        order, track_regions([plans[at] for at in order], "Calibrating"), strict=True
    ):
        own, start = cache(partial(share, at)), _USUAL_NOISE
        if ideal:
            known = sorted(ideal)
            start = math.exp(np.interp(exposure[at], known, [ideal[each] for each in known]))
        noise = _by_secants(own, _four_digits(start), slack) or _by_bracket(own)
        if noise is None:
            raise FedprivError(
                f"No usable noise keeps a region of {plan.rows:,} rows to {budget}.",
                "Allow a larger epsilon, delta or risk, or train for fewer rounds.",
            )
        noises[kinds[at]] = noise
        if own(noise) > 0.9:
            ideal[exposure[at]] = (
                math.log(noise) + math.log((1 - slack / 2) / own(noise)) / _USUAL_SLOPE
            )
    return [plan.replace(noise_multiplier=noises[k]) for plan, k in zip(plans, kinds, strict=True)]


def below_target(reached: float | None, target: float | None) -> str | None:
    """Return a notice if calibration stopped short of the ε that was asked for."""
    if reached is None or target is None or reached > 0.95 * target:
        return None
    return (
        f"ε is {reached:,.4g}, not the {target:g} that was asked for: "
        "no noise that the accountant can resolve comes closer."
    )


def _log_exposure(plan: RegionPlan, rounds: int) -> float:
    """The noise that a region needs is a smooth function of this, or nearly."""
    rate, steps = (plan.batch_size / plan.rows, plan.steps) if plan.clips_records else (1, 1)
    return math.log(rate * math.sqrt(steps * rounds))


def _ends_then_halves(items: Sequence[int]) -> list[int]:
    """Order `items` so that each but the first two lies between close ones that came before it."""
    inner = sorted(range(1, len(items) - 1), key=lambda at: -(at & -at))
    return [items[at] for at in dict.fromkeys([0, len(items) - 1, *inner])]


def _four_digits(noise: float) -> float:
    return float(f"{noise:.4g}")


def _beside(noise: float, side: int) -> float:
    digits = 3 - math.floor(math.log10(noise))
    return round(noise + side * 10.0**-digits, digits)


def _by_secants(share: Callable[[float], float], noise: float, slack: float) -> float | None:
    """Return the noise if it is found quickly.

    Risk is nearly a power of the noise, so secants on a log scale need half of a bisection's steps.
    """
    slope, goal = _USUAL_SLOPE, 1 - slack / 2
    for _ in range(8):
        below, above = _beside(noise, -1), _beside(noise, 1)
        if not 0 < (now := share(noise)) < 1e6:
            return None
        aim = noise * (goal / now) ** (1 / slope)
        if now <= 1 and (now > 1 - slack or (aim > below and share(below) > 1)):
            return noise
        if now > 1 and aim < above and share(above) <= 1:
            return above
        if not 0.5 < aim < _MOST_NOISE:  # where accounting is slow, and no power law holds
            return None
        aim = max(_four_digits(aim), above) if now > 1 else min(_four_digits(aim), below)
        if (then := share(aim)) <= 0:
            return None
        noise, slope = aim, min(math.log(then / now) / math.log(aim / noise), -0.1)
    return None


def _by_bracket(share: Callable[[float], float]) -> float | None:
    enough = _USUAL_NOISE
    while share(enough) > 1:
        enough *= 4
        if enough > _MOST_NOISE:
            return None
    while share(too_little := enough / 2) <= 1:
        if too_little < SMALLEST_NOISE:
            return too_little
        enough = too_little
    noise = _four_digits(brentq(lambda noise: share(noise) - 1, too_little, enough, rtol=1e-4))
    while share(noise) > 1:
        noise = _beside(noise, 1)
    return noise
