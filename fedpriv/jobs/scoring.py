"""The job that scores a trained model, and finds its calibration and threshold.

It asks the regions for two noisy tables of their held-out rows: how sure the model is, and then how
right. Those are other people than the model was trained on, so the tables cost the training rows
nothing. ε covers all that is here.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.core.result import Result
from fedpriv.core.settings.run import ThresholdSettings
from fedpriv.datasets.encoding import group_labels
from fedpriv.jobs.fedavg import training_event
from fedpriv.jobs.job import Job, Round
from fedpriv.jobs.quorum import smallest_sum
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.calibration import (
    GENTLY_CLIPPED,
    HARD_CLIPPED,
    HARD_CLIPPED_SLOPE,
    UNCLIPPED,
    Calibration,
    Residual,
    ScoreBins,
    cut_of,
    fit_few_rows,
)
from fedpriv.models.tasks.classification import SCORE_BIN_WEIGHT
from fedpriv.models.tasks.correction import Correction, fit_correction
from fedpriv.models.tasks.regression import Regression
from fedpriv.privacy.terms import GaussianNoise, event_of
from fedpriv.queries.query import GaussianSum, Query
from fedpriv.queries.scores import AccuracyQuery, CalibrationQuery
from fedpriv.store.rounds import SavedRound
from fedpriv.store.run import Manifest

_ROWS_FOR_A_BIN = 12  # times the noise on one count
# A free fit of the calibration needs so many rows, and so many times the noise on one count.
_PLENTY_OF_ROWS, _PLENTY_FOR_THE_NOISE = 2500, 32 * _ROWS_FOR_A_BIN
_FEW_BINS = 16  # public sizes that fill no more do not promise a free fit
_USUAL_WEIGHT = 0.25  # of a survey's rows, as a fraction of the cap
_FOR_ACCURACY = (
    0.02  # on a node: the accuracy's cost to its ledger, as a fraction of the training's
)
CALIBRATION_COSTS = 3.0  # times as much as the accuracy


class Table(Result):
    """The regions' counts, added up."""

    counts: tuple[float, ...]
    noise: float  # the standard deviation of each
    regions: tuple[str, ...]
    residual: Residual | None = None  # if it was asked for with the score bins

    @staticmethod
    def of(finished: SavedRound) -> "Table":
        """Return the table that a round has added up."""
        queries = [finished.queries[name] for name in finished.weights]
        stddev = GaussianSum.stddev_of_total([q for q in queries if isinstance(q, GaussianSum)])
        total, regions = finished.total, tuple(finished.weights)
        if not (isinstance(first := queries[0], CalibrationQuery) and first.residual_slope):
            return Table(counts=total.round(2).tolist(), noise=stddev, regions=regions)
        residual = Residual(total=round(total[-1], 2), noise=stddev, slope=first.residual_slope)
        counts = (total[:-1] / SCORE_BIN_WEIGHT).round(2).tolist()
        return Table(
            counts=counts, noise=stddev / SCORE_BIN_WEIGHT, regions=regions, residual=residual
        )

    def score_bins(self) -> ScoreBins:
        return ScoreBins(np.reshape(self.counts, (-1, 2)), self.noise, self.residual)


class NoisyScores(Result):
    bands: Table | None  # the rows by score bin; None if the regions did not release that
    calibration: Calibration
    threshold: float
    outcomes: Table | None  # of all rows, and then of each label of each group
    correction: Correction = Correction()


@dataclass(frozen=True)
class ScoringNoise:
    """Whom to ask for each table, and with what noise multiplier. Empty: nobody is asked."""

    calibration: Mapping[str, float]
    accuracy: Mapping[str, float]
    smallest_sum: int = 1  # that the regions' policies allow


class Scoring(Job):
    """Asks for those of the two tables that are missing.

    Args:
        manifest: The run's.
        weights: The final model.
        noise: Whom to ask. By default nobody, so that only saved rounds are read.
        earlier: The table for the calibration, if the run has one already.
    """

    def __init__(
        self,
        manifest: Manifest,
        weights: Floats,
        noise: ScoringNoise | None = None,
        earlier: Table | None = None,
    ) -> None:
        self._manifest, self._recipe, self._weights = manifest, manifest.training, weights
        self._task = model_for(self._recipe.architecture).task
        self._noise = noise or ScoringNoise({}, {})
        self._by_score = earlier
        self._outcomes: Table | None = None
        self._decided: NoisyScores | None = None
        self._skipped: set[str] = set()

    def next_round(self) -> Round | None:
        if self._outcomes or not (
            queries := self._calibration_queries() or self._accuracy_queries()
        ):
            return None
        # A server without the key could not read the sum, and only a simulation is scored then.
        aggregation = "plain" if self._recipe.aggregation == "ckks" else self._recipe.aggregation
        quorum = 1
        if aggregation != "plain":
            majority = len(queries) // 2 + 1
            quorum = max(smallest_sum(self._manifest.settings), self._noise.smallest_sum, majority)
        return Round(queries, self._weights, quorum=quorum, aggregation=aggregation)

    def take(self, finished: SavedRound) -> None:
        if any(isinstance(query, CalibrationQuery) for query in finished.queries.values()):
            self._by_score, self._decided = Table.of(finished), None
        else:
            self._outcomes = Table.of(finished)

    def go_without(self, reason: str) -> bool:
        """A trained model is worth having even if real nodes do not score it."""
        if self._manifest.origin == "simulation":
            return False
        notify(f"A table of the scores is missing. {reason}")
        self._skipped.add("calibration" if self._calibration_queries() else "accuracy")
        return True

    def result(self) -> NoisyScores:
        return self._decision().replace(outcomes=self._outcomes)

    def _calibration_queries(self) -> dict[str, Query]:
        """Return the first table's queries, unless that table is there or was given up."""
        if self._by_score or "calibration" in self._skipped or not self._noise.calibration:
            return {}
        architecture, bins, slope = self._recipe.architecture, self._bin_count(), None
        # Weights leave a table few rows for its noise. Where clipping has also biased the model,
        # the bins alone cannot correct its mean, so the sum of the residuals comes with them.
        clipped_hard = self._recipe.regions[0].mechanism == "dp_sgd" and not architecture.binning
        weighted_pair = self._manifest.table_schema.weight and self._task.width == 2
        if weighted_pair and clipped_hard and bins <= _FEW_BINS:
            slope = HARD_CLIPPED_SLOPE
        return {
            name: CalibrationQuery(
                architecture=architecture, noise=noise, score_bins=bins, residual_slope=slope
            )
            for name, noise in self._terms(self._noise.calibration).items()
        }

    def _accuracy_queries(self) -> dict[str, Query]:
        if "accuracy" in self._skipped or not self._noise.accuracy:
            return {}
        found, architecture = self._decision(), self._recipe.architecture
        cut = found.correction.cut
        if self._task.width == 2:
            cut = found.calibration.raw(cut_of(found.threshold))
        groups = tuple(map(len, group_labels(self._manifest.table_schema).values()))
        return {
            name: AccuracyQuery(architecture=architecture, noise=noise, cut=cut, groups=groups)
            for name, noise in self._terms(self._noise.accuracy).items()
        }

    def _terms(self, multipliers: Mapping[str, float]) -> dict[str, GaussianNoise]:
        """Regions that shared the training's noise share this too, at the largest multiplier."""
        usual = self._recipe.regions[0]
        own = GaussianNoise(noise_multiplier=0, rows_per_person=usual.rows_per_person)
        if not usual.colluders:
            return {name: own.replace(noise_multiplier=each) for name, each in multipliers.items()}
        shared = own.replace(
            noise_multiplier=max(multipliers.values()),
            summed=len(self._recipe.regions),
            colluders=usual.colluders,
        )
        return dict.fromkeys(multipliers, shared)

    def _bin_count(self) -> int:
        """Return as many score bins as the rows fill well above the noise, by public sizes."""
        held_out, noise = self._manifest.settings.dataset.test_share, self._noise.calibration
        rows = sum(self._recipe.plan(name).rows for name in noise) * held_out / (1 - held_out)
        rows *= _USUAL_WEIGHT if self._manifest.table_schema.weight else 1
        shared = self._recipe.regions[0].summed
        stddev = max(noise.values()) if shared else math.hypot(*noise.values())
        count = next((n for n in (64, 32, 16) if rows >= n * _ROWS_FOR_A_BIN * stddev), 8)
        # A target's mean hangs on its few largest values, which the noise hides if spread thinly.
        return count if self._task.has_classes else max(count // 2, 16)

    def _decision(self) -> NoisyScores:
        """Return all that follows from the first table."""
        if self._decided:
            return self._decided
        table, task = self._by_score, self._task
        calibration = self._calibration(table) if table else Calibration()
        try:
            threshold = threshold_for(table, calibration, self._manifest.settings.threshold)
        except FedprivError as error:
            notify(f"{error.cause} The threshold stays at one half.")
            threshold = 0.5
        found = NoisyScores(
            bands=table, calibration=calibration, threshold=threshold, outcomes=None
        )
        if table and isinstance(task, Regression):
            histograms = task.histograms(np.array(table.counts), table.noise)
            found = found.replace(correction=fit_correction(*histograms, task.target))
        self._decided = found
        return found

    def _calibration(self, table: Table) -> Calibration:
        """Return a free fit where held-out rows are plenty, and else one near the model's own."""
        plan, width = self._recipe.regions[0], self._task.width
        if not (self._task.has_classes and (plan.clip_norm or plan.class_weights)):
            return Calibration()
        if sum(table.counts) >= max(_PLENTY_OF_ROWS, _PLENTY_FOR_THE_NOISE * table.noise):
            return table.score_bins().fit(width)
        binned = self._recipe.architecture.binning
        priors = GENTLY_CLIPPED if binned else HARD_CLIPPED
        if not plan.clips_records or (plan.summed and self._manifest.table_schema.weight):
            priors = UNCLIPPED
        first, second = plan.class_weights if plan.class_weights and width == 2 else (1, 1)
        return fit_few_rows(table.score_bins(), width, priors, math.log(second / first))


def threshold_for(
    table: Table | None, calibration: Calibration, wanted: ThresholdSettings
) -> float:
    if wanted.recall is None and wanted.precision is None:
        return wanted.probability or 1 / (1 + (wanted.cost or 1))
    if table is None:
        raise FedprivError(
            f"threshold.{wanted.given[0]} is read off noisy counts of held-out rows, "
            "and there are none.",
            "Use threshold.probability or threshold.cost.",
        )
    bins = table.score_bins()
    fit = bins.fit(2) if calibration == Calibration() else calibration
    own, reached = bins.threshold(fit, wanted)
    if not reached:
        notify(f"No threshold seems to reach threshold.{wanted.given[0]}. This is the nearest.")
    return float(np.clip(expit(calibration(np.array([own]))[0]), 1e-9, 1 - 1e-9))


def least_node_noise(recipe: Recipe, plan: RegionPlan) -> GaussianNoise:
    """Return the least noise that a node is asked to put on its accuracy."""
    from fedpriv.privacy.budget import cost

    # At order 2, a Gaussian's divergence is (sensitivity / stddev) squared.
    allowed = _FOR_ACCURACY * max(1, recipe.rounds_of(plan.name)) * cost(plan, 2)
    multiplier = plan.rows_per_person / math.sqrt(allowed)
    return GaussianNoise(noise_multiplier=multiplier, rows_per_person=plan.rows_per_person)


def node_noise(recipe: Recipe, plan: RegionPlan, delta: float, calibrates: bool) -> float:
    """Return the multiplier on a node's accuracy at which its tables stay in the training's ε."""
    from fedpriv.privacy.accounting import epsilon

    training = epsilon(training_event(plan, max(1, recipe.rounds_of(plan.name))), delta)
    least, both = least_node_noise(recipe, plan), math.sqrt(1 + calibrates * CALIBRATION_COSTS)
    multiplier = least.noise_multiplier
    while multiplier:
        if epsilon(event_of(least.replace(noise_multiplier=multiplier / both)), delta) <= training:
            break
        multiplier *= 1.5
    return multiplier
