"""The least noise that meets a target."""

import math
from collections.abc import Callable
from functools import cache, lru_cache

from dp_accounting import DpEvent
from scipy.optimize import brentq

from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import RegionPlan
from fedpriv.privacy.accounting import epsilon, training_event

SMALLEST_NOISE, _MOST_NOISE = 0.1, 1e6


@lru_cache(maxsize=1024)
def noise_for_epsilon(plan: RegionPlan, rounds: int, target: float, delta: float) -> float:
    return least_noise(plan, rounds, lambda event: epsilon(event, delta), target)


def below_target(reached: float | None, target: float | None) -> str | None:
    """Return a notice if calibration stopped short of the ε that was asked for."""
    if reached is None or target is None or reached > 0.95 * target:
        return None
    return (
        f"ε is {reached:,.4g}, not the {target:g} that was asked for: "
        "no noise that the accountant can resolve comes closer."
    )


def least_noise(
    plan: RegionPlan, rounds: int, risk: Callable[[DpEvent], float], target: float
) -> float:
    """The multiplier, to four digits, at which `risk` of the whole training is at most `target`."""

    @cache
    def excess(noise: float) -> float:
        event = training_event(plan.replace(noise_multiplier=noise), rounds)
        return min(risk(event), 1e12) - target

    enough = 8.0
    while excess(enough) > 0:
        enough *= 4
        if enough > _MOST_NOISE:
            raise FedprivError(
                f"No amount of noise meets that target for a region of {plan.rows:,} rows.",
                "Allow a larger epsilon, delta or risk, or train for fewer rounds.",
            )
    while excess(too_little := enough / 2) <= 0:
        if too_little < SMALLEST_NOISE:
            return too_little
        enough = too_little
    noise = float(brentq(excess, too_little, enough, rtol=1e-4))
    digits = 3 - math.floor(math.log10(noise))
    noise = round(noise, digits)
    while excess(noise) > 0:
        noise = round(noise + 10.0**-digits, digits)
    return noise
