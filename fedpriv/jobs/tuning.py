"""The defaults of `distributed` and of the binned models, as rules of public sizes alone.

Every rule is a power of one number, the signal: the clip norm over the noise that the whole
training leaves in one coordinate of the mean gradient. For a single curator it is rows × μ, where μ
is the Gaussian privacy parameter. The constants were fitted on twelve public tables at ε = 0.1
and 1; docs/models.md names them.

Without noise nothing is clipped, so nothing damps an overshoot, and a round costs only time. The
rate is then one that is stable however the columns are correlated, and the rounds make up for it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fedpriv.core.recipe import (
    BinnedColumn,
    Binning,
    RegionInput,
    RegionPlan,
    RegionTerms,
    ServerStep,
)
from fedpriv.core.settings.run import Settings
from fedpriv.core.settings.training import Weighting
from fedpriv.datasets.encoding import Block
from fedpriv.models.binned.bins import binned_column
from fedpriv.models.tasks.task import Task

_TYPICAL_SIGNAL, _SIGNAL_FOR_INTERACTIONS = 3000, 2000
_FOR_COUNTS = 0.08  # of the budget, in μ²
# The part of that which counts the target in each region, in a model with regions. So a noise
# multiplier means the same ε with them as without.
_FOR_REGIONS = 0.03
_SIGNAL_FOR_SLOPES = 300  # of the average region: from here on the region feeds the hidden layer
_USUAL_CURVATURE = {True: 0.3, False: 0.7}  # of a clipped loss, by whether it has classes
_FEWEST_ROUNDS, _MOST_MOMENTUM = 12, 0.95
_MOST_BINS, _BINS_OF_ALL_NUMBERS = 256, 4096
_TYPICAL_COLUMNS = 12
_DEEP_INPUTS = 12  # the most for one category, at the typical signal
# Nesterov's method is stable, at any momentum, while rate × curvature stays below this.
_STABLE_STEP = 4 / 3
# Momentum remembers 1 / (1 − momentum) rounds. Its swings die down over so many such spans.
_SPANS_TO_SETTLE = 7
_MOST_ROUNDS_WITHOUT_NOISE = 300


class _Rule(NamedTuple):
    """A model's values at the typical signal."""

    rounds: int  # at most
    horizon: float  # how far it trains: rate × steps / (1 − momentum)
    rate: float  # the largest that is stable
    clip_norm: float
    averaged: float  # the fraction of the rounds whose models are averaged
    softness: float = 0.0


_RULES = {
    "dense": _Rule(rounds=40, horizon=125, rate=0.6, clip_norm=2.0, averaged=0.15),
    "additive": _Rule(rounds=30, horizon=79, rate=1.0, clip_norm=0.82, averaged=0.3, softness=0.19),
    "wide_deep": _Rule(rounds=50, horizon=60, rate=0.8, clip_norm=1.0, averaged=0.4, softness=0.14),
}
# A squared error curves more steeply.
_SLOWER_FOR_AMOUNTS = {"dense": 0.7, "additive": 0.4, "wide_deep": 0.7}
# From this signal on, what limits `wide_deep` is its rounds and its width, and not the noise.
_SIGNAL_TO_GROW, _MOST_GROWTH = 30_000, 1.6
_WARM_UP = 1 / 6  # of the steps. Full ones at the start would switch hidden units off for good
# A direction is damped once the gradient has swung along it by so many clip norms, and by so many
# times what the noise alone changes.
_SWING, _SWING_IN_NOISE = 0.1, 2.0


def asked_in_a_round(settings: Settings, regions: int) -> int:
    return max(1, round(settings.federation.fraction * regions))


def weighting(settings: Settings) -> Weighting:
    """Shared noise is added to one sum over all records, which weighs regions by their size."""
    return "size" if settings.mechanism.name == "distributed" else settings.federation.weighting


@dataclass(frozen=True)
class Tuning:
    given: Settings  # with the ε that is left for the training
    plans: Sequence[RegionPlan]  # with the noise that the settings give, if they do
    blocks: Sequence[Block]
    task: Task
    regions: RegionInput | None = None  # those that a binned model is to tell apart

    @cached_property
    def kind(self) -> str:
        if (name := self.given.model.name) != "auto":
            return "dense" if name == "module" else name
        signal = self._signal(self.given.train.rounds or _RULES["wide_deep"].rounds)
        worthwhile = signal >= _SIGNAL_FOR_INTERACTIONS and len(self.blocks) != 1
        return "wide_deep" if worthwhile else "additive"

    @cached_property
    def rounds(self) -> int:
        """No more than the horizon needs. A noise multiplier says too little to tell."""
        given, most = self.given, self._rule.rounds
        if not (given.train.rounds or given.mechanism.adds_noise):
            return min(max(self._rounds_to_settle, most), _MOST_ROUNDS_WITHOUT_NOISE)
        if given.train.rounds or given.mechanism.epsilon is None:
            return given.train.rounds or most
        needed = math.ceil(self._horizon_for(most) / self._rule.rate)
        return min(max(needed, _FEWEST_ROUNDS), round(most * self._growth(most)))

    @property
    def hidden(self) -> tuple[int, ...]:
        if self.kind != "wide_deep":
            return self.given.model.hidden or ()
        usual = 24 if self._growth(self.rounds) == _MOST_GROWTH else 16
        return self.given.model.hidden or (min(max(usual, 2 * self.task.width), 64),)

    def _growth(self, rounds: int) -> float:
        if self.kind != "wide_deep" or not self.given.mechanism.adds_noise:
            return 1.0
        return min(math.sqrt(max(self._signal(rounds) / _SIGNAL_TO_GROW, 1)), _MOST_GROWTH)

    @property
    def learning_rate(self) -> float:
        usual = _rounded(min(self._largest_rate, self._horizon / self._steps))
        return self.given.train.learning_rate or usual

    def tuned(self, plan: RegionPlan) -> RegionPlan:
        """Return a region's plan with its clip norm, and with the noise on its counts."""
        mechanism = self.given.mechanism
        if mechanism.adds_noise and mechanism.clip_norm is None:
            growth = 1.0 if self.kind == "dense" else self._power(0.12) * self._looser_clip
            plan = plan.replace(clip_norm=_rounded(self._rule.clip_norm * growth))
        if self.kind == "dense":
            return plan
        # The counts take a fixed fraction of what the region spends.
        training = _exposure(plan, self._rounds_of_steps * self.given.federation.fraction)
        ratio = math.sqrt(1 / _FOR_COUNTS - 1) / training
        return plan.replace(counting_noise_ratio=_rounded(ratio))

    def server(self, weights: int) -> ServerStep:
        """Return the server's step for a model that trains so many weights."""
        momentum = 1 - self._largest_rate * self._steps / self._horizon
        step = ServerStep(
            momentum=_rounded(min(max(momentum, 0), _MOST_MOMENTUM)),
            averaged=max(1, round(self._rule.averaged * self._rounds_of_steps)),
        )
        if self.kind != "wide_deep" or not self.given.is_full_batch:
            return step
        noise_of_a_change = self._noise(self.rounds) * math.sqrt(2 * self.rounds * weights)
        swing = math.hypot(_SWING, _SWING_IN_NOISE * noise_of_a_change)
        clip_norm = self.tuned(self.plans[0]).clip_norm or 1.0
        return step.replace(
            warm_up=max(1, round(_WARM_UP * min(self._rounds_of_steps, self._rule.rounds))),
            damping=_rounded(swing * clip_norm * self.learning_rate),
        )

    @cached_property
    def binning(self) -> Binning | None:
        if self.kind == "dense":
            return None
        numbers = sum(block.kind == "number" for block in self.blocks)
        most = min(2 ** round(math.log2(64 * self._power(0.5))), _MOST_BINS)
        most = max(16, min(most, _BINS_OF_ALL_NUMBERS // max(numbers, 1)))
        columns = [self._with_few_inputs(binned_column(block, most)) for block in self.blocks]
        if self.regions:
            count = len(self.regions.names)
            slopes = self._signal(self.rounds) / count >= _SIGNAL_FOR_SLOPES
            columns.append(BinnedColumn(start=self.blocks[-1].stop, bins=count + 1, deep=slopes))
        noise = self._noise(self.rounds) * math.sqrt((len(columns) + 1) / self._for_bins)
        return Binning(
            columns=tuple(columns),
            target_bins=self.task.bin_count,
            softness=self._softness,
            roughness=_rounded(min(7 * self._power(0.45), 50)),
            count_noise=_rounded(min(noise, 1.0)),
            # Where the counts cannot place an amount, the bias has to learn that fast.
            bias=0.5 if self.task.has_classes else _rounded(min(max(15 * noise, 0.5), 2)),
            regions=self._region_terms(len(columns)),
            contrasts=self.task.has_classes and self.given.mechanism.name == "distributed",
        )

    def _with_few_inputs(self, column: BinnedColumn) -> BinnedColumn:
        """A rare value's weights in the hidden layer would learn only noise, which is slow to draw.

        The value keeps its own effect in the wide part.
        """
        most = round(_DEEP_INPUTS * max(self._power(0.5), 1))
        is_noisy = self.kind == "wide_deep" and self.given.mechanism.adds_noise
        if is_noisy and column.edges is None and column.bins > most:
            return column.replace(deep_inputs=most)
        return column

    @property
    def _softness(self) -> float:
        return _rounded(min(max(self._rule.softness * self._power(-0.45), 0.01), 10))

    @property
    def _for_bins(self) -> float:
        return _FOR_COUNTS - _FOR_REGIONS * bool(self.regions)

    def _region_terms(self, columns: int) -> RegionTerms | None:
        if self.regions is None:
            return None
        rows = {plan.name: plan.rows for plan in self.plans}
        curvature = _USUAL_CURVATURE[self.task.has_classes] / (1 + self._softness * len(rows))
        return RegionTerms(
            column=self.regions.column,
            names=self.regions.names,
            rows=tuple(rows[name] for name in self.regions.names),
            cells=max(self.task.width, 2),
            continuous=not self.task.has_classes,
            weight=_rounded(math.sqrt((columns + 1) * _FOR_REGIONS / self._for_bins)),
            pace=_rounded(min(max(self._horizon * curvature, 1e-3), 1e6)),
        )

    @property
    def _rounds_of_steps(self) -> int:
        """A binned model's first round takes no step."""
        return self.rounds if self.kind == "dense" else self.rounds - 1

    @property
    def _rule(self) -> _Rule:
        rule = _RULES[self.kind]
        if self.task.has_classes:
            return rule
        slower = _SLOWER_FOR_AMOUNTS[self.kind]
        return rule._replace(horizon=rule.horizon * slower, rate=rule.rate * slower)

    @property
    def _horizon(self) -> float:
        return self._horizon_for(self.rounds)

    def _horizon_for(self, rounds: int) -> float:
        return float(self._rule.horizon * (self._signal(rounds) / _TYPICAL_SIGNAL) ** 0.6)

    @property
    def _rounds_to_settle(self) -> int:
        """Return the fewest rounds that reach the horizon with a momentum that has died down."""
        in_a_round = self._largest_rate * self._steps_in_a_round
        horizon = self._horizon_for(self._rule.rounds)  # without noise, any rounds give the same
        return 1 + math.ceil(math.sqrt(_SPANS_TO_SETTLE * horizon / in_a_round))

    @property
    def _steps_in_a_round(self) -> float:
        return sum(plan.steps for plan in self.plans) / len(self.plans)

    @property
    def _steps(self) -> float:
        return self._steps_in_a_round * self._rounds_of_steps

    @property
    def _largest_rate(self) -> float:
        """Columns that say the same add up their curvature. Clipping damps an overshoot."""
        if not self.given.mechanism.adds_noise:
            return _STABLE_STEP / self._most_curvature
        rate = self._rule.rate
        if self.kind != "dense":
            rate *= math.sqrt(_TYPICAL_COLUMNS / max(len(self.blocks), _TYPICAL_COLUMNS / 2))
        return rate / self._looser_clip

    @property
    def _looser_clip(self) -> float:
        """Clipping cuts a rare class most where its record's values are rare too, which biases
        their odds. With signal to spare, and a damped step, it can be looser."""
        if self.kind != "wide_deep" or not self.task.has_classes:
            return 1.0
        return min(max(self._power(0.08), 1.0), 1.3)

    @property
    def _most_curvature(self) -> float:
        """A whitened column adds at most 1 to the curvature of a squared error, and ½ under a
        softmax. A hidden layer sees every column again, and has no such bound."""
        columns = len(self.blocks) + bool(self.regions) + 1  # with the bias
        layers = 2 if self.kind == "wide_deep" else 1
        return columns * layers * (0.5 if self.task.has_classes else 1.0)

    def _power(self, exponent: float) -> float:
        return float((self._signal(self.rounds) / _TYPICAL_SIGNAL) ** exponent)

    def _signal(self, rounds: int) -> float:
        """A sample of n rows is itself as noisy as a signal of n."""
        return max(1 / math.hypot(self._noise(rounds), 1 / sum(p.rows for p in self.plans)), 1.0)

    def _noise(self, rounds: int) -> float:
        """Return the noise that `rounds` leave in the mean gradient, in clip norms."""
        mechanism, fraction = self.given.mechanism, self.given.federation.fraction
        per_mu = None
        if mechanism.epsilon is not None:
            from dp_accounting.gaussian_mechanism import get_sigma_gaussian

            per_mu = get_sigma_gaussian(min(max(mechanism.epsilon, 1e-4), 100), mechanism.delta)
        weights = [plan.rows if weighting(self.given) == "size" else 1 for plan in self.plans]
        variance = 0.0
        for plan, weight in zip(self.plans, weights, strict=True):
            own = plan.noise_multiplier / _exposure(plan, rounds * fraction)
            own = own if per_mu is None else per_mu * plan.rows_per_person
            variance += (weight * own / plan.rows) ** 2 / plan.honest
        return math.sqrt(variance) / sum(weights)


def _exposure(plan: RegionPlan, rounds: float) -> float:
    """Return roughly μ times the noise multiplier, for so many rounds of a plan."""
    return plan.batch_size / plan.rows * math.sqrt(plan.steps * rounds)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
