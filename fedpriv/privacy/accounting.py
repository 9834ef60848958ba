"""From DpEvents to ε. The accountants are dp-accounting's; this chooses their resolution."""

import logging
import math
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

from dp_accounting import DpEvent, dp_event, pld, rdp

from fedpriv.core.progress import notify, track
from fedpriv.core.recipe import RegionPlan

# The RDP accountant logs each order that it skips. Skipping one only loosens its bound.
logging.getLogger("absl").setLevel(logging.ERROR)

Counts = tuple[tuple[DpEvent, int], ...]

CACHED_EVENTS = 2048  # above the limit on regions, or a pass over them would evict each in turn
_QUICK_SIZES = 50
_MAX_GRID_POINTS = 20_000
_LARGEST_LOSS = 1e4
# Small budgets are best at orders beyond the library's default list.
_RDP_ORDERS = sorted(
    {*rdp.rdp_privacy_accountant.DEFAULT_RDP_ORDERS, 80, 96, 160, 192, 224, 320, 384, 768}
)


@dataclass(frozen=True)
class ApproximateDpEvent(DpEvent):  # type: ignore[misc]
    """Any release that is (ε, δ)-differentially private."""

    epsilon: float
    delta: float


class _Accountant(pld.PLDAccountant):  # type: ignore[misc]
    def add(self, step: DpEvent, count: int) -> None:
        """As `compose`, which builds a step's distribution anew for every count."""
        if (own := _repeated(step, count, self._value_discretization_interval)) is None:
            self.compose(step, count)
        else:
            self._pld: Any = self._pld.compose(own)


@lru_cache(maxsize=256)
def _repeated(step: DpEvent, count: int, spacing: float) -> Any:
    """Return the privacy loss distribution of so many steps, or None for a kind not known here."""
    if count > 1:
        once = _repeated(step, 1, spacing)
        return None if once is None else once.self_compose(count)
    library = pld.privacy_loss_distribution
    if isinstance(step, ApproximateDpEvent):  # the library has no event for it
        parameters = pld.common.DifferentialPrivacyParameters(step.epsilon, step.delta)
        return library.from_privacy_parameters(parameters, spacing)
    is_sampled = isinstance(step, dp_event.PoissonSampledDpEvent)
    noise, rate = (step.event, step.sampling_probability) if is_sampled else (step, 1.0)
    if isinstance(noise, dp_event.GaussianDpEvent) and rate:
        return library.from_gaussian_mechanism(
            noise.noise_multiplier, value_discretization_interval=spacing, sampling_prob=rate
        )
    return None


@dataclass(frozen=True)
class Guarantee:
    """`epsilon` is None where nothing is guaranteed; the RDP figures also for a person's rows."""

    epsilon: float | None
    epsilon_rdp: float | None
    rdp_order: float | None


def track_regions(plans: Sequence[RegionPlan], doing: str) -> Iterator[RegionPlan]:
    """Yield `plans` under a progress bar. Each different size needs its own accounting."""
    sizes = len({(plan.rows, plan.noise_multiplier) for plan in plans})
    if sizes > _QUICK_SIZES and not sys.stderr.isatty():
        notify(f"{doing}: {len(plans):,} regions of {sizes:,} different sizes.")
    return track(plans, doing)


@lru_cache(maxsize=CACHED_EVENTS)
def _guarantee(counts: Counts, delta: float) -> Guarantee:
    tight = _epsilon(counts, delta)
    loose, order = math.inf, 0.0
    if loss_distribution(counts).get_delta(math.inf) < 1:
        loose, order = _renyi(counts, delta)
    if math.isinf(loose):
        return Guarantee(None if math.isinf(tight) else tight, None, None)
    # Both are upper bounds. RDP wins only where δ is below what the PLD resolves.
    return Guarantee(min(tight, loose), loose, order)


def guarantee(event: DpEvent, delta: float) -> Guarantee:
    return _guarantee(step_counts(event), delta)


def _renyi(counts: Counts, delta: float) -> tuple[float, float]:
    """Return the Rényi bound on ε and its order. It falls, then rises, as the order grows."""
    # A release that is (0, δ)-private only takes its δ away.
    failures = [(s, n) for s, n in counts if isinstance(s, ApproximateDpEvent) and not s.epsilon]
    delta -= math.fsum(step.delta * count for step, count in failures)
    steps = [dp_event.SelfComposedDpEvent(*each) for each in counts if each not in failures]
    event = dp_event.ComposedDpEvent(steps)
    if delta <= 0 or not rdp.RdpAccountant([2]).supports(event):
        return math.inf, 0.0

    @cache
    def at(order: float) -> float:
        return float(rdp.RdpAccountant([order]).compose(event).get_epsilon(delta))

    # Whole orders are finite sums. The others are slow series, so only the nearest are tried.
    whole = [order for order in _RDP_ORDERS if order == int(order)]
    best = whole[bisect_left(list(pairwise(whole)), True, key=lambda p: at(p[0]) <= at(p[1]))]
    order = min((order for order in _RDP_ORDERS if abs(order - best) < 1), key=at)
    return at(order), float(order)


def epsilon(event: DpEvent, delta: float) -> float:
    """An upper bound from the privacy loss distribution; infinite without a guarantee."""
    return _epsilon(step_counts(event), delta)


@lru_cache(maxsize=CACHED_EVENTS)
def _epsilon(counts: Counts, delta: float) -> float:
    return float(loss_distribution(counts).get_epsilon(delta))


@lru_cache(maxsize=256)
def loss_distribution(counts: Counts) -> pld.PLDAccountant:
    """Return the accountant after those steps. It is cached: compose nothing onto it."""
    # The grid rounds losses pessimistically, so its spacing trades tightness, never validity.
    scales = [_loss_scales(step, count) for step, count in counts]
    finest = min((typical for typical, _ in scales), default=1.0) / 20
    widest = max((largest for _, largest in scales), default=1.0)
    if widest > _LARGEST_LOSS:  # next to no noise: the grid would overflow, and prove nothing
        return pld.PLDAccountant().compose(dp_event.NonPrivateDpEvent())
    spacing = min(max(finest, widest / _MAX_GRID_POINTS), max(0.01, widest / 2000))
    accountant = _Accountant(value_discretization_interval=spacing)
    # Gaussian releases are together one Gaussian release, and each one on the grid is slow.
    gaussian = [each for each in counts if isinstance(each[0], dp_event.GaussianDpEvent)]
    for step, count in counts:
        if (step, count) not in gaussian:
            accountant.add(step, count)
    if gaussian:
        accountant.add(dp_event.GaussianDpEvent(1 / _mu(gaussian)), 1)
    return accountant


def gaussian_mu(event: DpEvent) -> float:
    """Return the μ of the one Gaussian release that `event` amounts to; infinite if it is none."""
    counts = step_counts(event)
    if not all(isinstance(step, dp_event.GaussianDpEvent) for step, _ in counts):
        return math.inf
    return _mu(counts)


def _mu(gaussians: Sequence[tuple[DpEvent, int]]) -> float:
    return math.sqrt(math.fsum(count / step.noise_multiplier**2 for step, count in gaussians))


def step_counts(event: DpEvent) -> Counts:
    """How often each single step occurs, so that equal steps are composed in one go."""
    totals: Counter[DpEvent] = Counter()
    for step, count in _steps(event, 1):
        totals[step] += count
    return tuple(totals.items())


def _steps(event: DpEvent, count: int) -> Iterator[tuple[DpEvent, int]]:
    if isinstance(event, dp_event.SelfComposedDpEvent):
        yield from _steps(event.event, count * event.count)
    elif isinstance(event, dp_event.ComposedDpEvent):
        for part in event.events:
            yield from _steps(part, count)
    elif count and not isinstance(event, dp_event.NoOpDpEvent):
        yield event, count


def _loss_scales(step: DpEvent, count: int) -> tuple[float, float]:
    """Roughly, the typical and the largest privacy loss of what the accountant puts on its grid."""
    if isinstance(step, dp_event.GaussianDpEvent):
        rate, shift = 1.0, math.sqrt(count) / step.noise_multiplier
    elif isinstance(step, dp_event.PoissonSampledDpEvent):
        rate, shift = step.sampling_probability, 1 / step.event.noise_multiplier
    elif isinstance(step, dp_event.MixtureOfGaussiansDpEvent):
        shift = max(step.sensitivities) / step.standard_deviation
        pairs = zip(step.sensitivities, step.sampling_probs, strict=True)
        rate = sum(size * chance for size, chance in pairs) / max(step.sensitivities)
    elif isinstance(step, ApproximateDpEvent) and step.epsilon:
        return step.epsilon / 10, step.epsilon  # its two losses are rounded up to the grid
    else:
        return 1.0, 1.0
    unsampled = 10 * shift + shift * shift / 2
    if unsampled > 100:
        return rate * shift, unsampled
    return rate * shift, math.log1p(rate * math.expm1(unsampled))
