"""The server's search for the coefficients. It knows only the schema and noisy sums."""

import math

import numpy as np
from scipy.special import logit

from fedpriv.core.arrays import Doubles
from fedpriv.jobs.regression.basis import Basis
from fedpriv.jobs.regression.norms import Norms
from fedpriv.jobs.regression.outliers import Outliers, hidden_outliers
from fedpriv.jobs.regression.stand_ins import Typical
from fedpriv.queries.design import Design, DesignRows
from fedpriv.queries.regression import NewtonQuery, Sums, unpacked

# The bias in one coordinate, over all that clipping takes off and times the root of the number of
# terms. A logistic score is damped by the row's terms alone, which biases only a wrong model.
_BIAS = {"gaussian": 0.48, "poisson": 0.28, "binomial": 0.1}
_BIAS_IN_INTERVALS = 0.35  # they allow for this part of it, as most tables have less
# The length of the bias, over all that clipping takes off hidden outliers, who pull one way. It is
# a guess while the noise is not, so it counts for more when the clip norm is chosen.
_OUTLIER_BIAS, _OUTLIER_CAUTION = {"gaussian": 1.0, "poisson": 0.85, "binomial": 0.2}, 1.5
_CURVATURE_BIAS = 0.6
_EARLY_BIAS, _EARLY_RESIDUAL = 1 / 1.5, 1 / 3  # a step before the last may clip harder
# A clip norm is raised while its noise stays so small beside the sampling error of the score, the
# score's variance, or the curvature.
_CHEAP_SCORE, _CHEAP_SPREAD, _CHEAP_CURVATURE, _MOST_RAISED = 0.4, 0.08, 0.015, 8
_HIDDEN_ROWS = 12  # over μ: so many rows cannot be told from none in a histogram
_ENOUGH_EVENTS = 500  # over μ: with so many outcomes other than 0, their tail shows in the norms
_USUAL_EFFECT = 2.0  # of a rare level: in the outcome's standard deviations, or on the log scale
# A step lowers no row's mean by more than this factor. A mean near 0 has too little curvature
# to find its way back, so an early step is more careful.
_LARGEST_FALL, _EARLY_FALL = 5.0, 3.0
_LARGEST_RISE = 20.0  # that is allowed for in a Poisson mean at the end of a range
_TINY = 1e-50


class Search:
    """The state between two rounds.

    Args:
        design: The regression's.
        possible: Stand-in rows from all over the schema.
        typical: Stand-in rows like the real ones.
        rows: The noisy number of rows.
        mu: The μ of the whole regression, less what sharing the noise loses.
        rows_per_person: The most that a person has.
    """

    def __init__(
        self,
        design: Design,
        possible: DesignRows,
        typical: Typical,
        rows: float,
        mu: float,
        rows_per_person: int,
    ) -> None:
        usual = typical.rows
        self.design, self.rows, self.terms = design, rows, len(design.terms)
        self._bias = _BIAS[design.family] / math.sqrt(self.terms)
        rare = usual.x[np.arange(len(typical.level_moves)) % len(usual.x)] + typical.level_moves
        self._stand_ins, self._offset = np.concatenate([usual.x, rare]), np.median(usual.offset)
        self._range_moves, self._extremes = typical.range_moves, typical.extremes
        self._mu, self._rows_per_person = mu, rows_per_person
        self.constant = _constant(possible.x)
        start = _flat_predictor(design, usual, min((1 + _HIDDEN_ROWS / mu) / rows, 0.25))
        self.coefficients = start * self.constant
        mean, slope = design.mean_and_slope(usual.x @ self.coefficients + usual.offset)
        mass = max(rows * float(np.mean(usual.weight * slope)), _TINY)
        people, is_damped = rows / rows_per_person, design.family == "binomial"
        self.basis = Basis(possible.x, typical, mass, rows, people, mu, is_damped)

        self._weight = float(np.mean(usual.weight**2) / np.mean(usual.weight))
        self._residual = _residual_to_keep(design, possible.y, usual.y, rows * mu)
        self._outcome_scale = 1.0
        if design.family == "gaussian":
            spreads = np.std(usual.y - usual.offset), self._residual / 10, np.std(possible.y) / 1e6
            self._outcome_scale = float(np.max([*spreads, _TINY]))
        # Until people's norms are counted, those of the stand-ins will do.
        squares = np.sum((usual.x @ self.basis.matrix) ** 2, axis=1)
        scores = (usual.weight * (usual.y - mean)) ** 2 * squares + _TINY
        self._first_clips = (
            math.sqrt(rows_per_person * np.average(scores, weights=scores)),
            rows_per_person * float(np.quantile(usual.weight * slope * squares, 0.95)) + _TINY,
        )
        self._score_norms: Norms | None = None
        self._curvature_norms: Norms | None = None

    @property
    def rare_effect(self) -> float:
        """How far from 0 a rare level's coefficient usually lies, in the basis."""
        length = math.sqrt(self.basis.leverage * self.rows / self.basis.mass)
        return _USUAL_EFFECT * self._outcome_scale / length

    def spread(self, clip: float) -> float:
        """Return the sampling variance of one coordinate of the score, under this clip norm."""
        if self._score_norms:
            return self._score_norms.sum_of_squares(clip) / self.terms
        return self.rows * (clip / 2) ** 2 / self.terms

    def score_clip(self, noise: float, is_last: bool) -> float:
        """Return the clip norm for a score whose noise will be so many times that."""
        clip = self._first_clips[0]
        if counted := self._score_norms:
            if is_last:
                hidden = self._outliers(counted).excess(counted.norms) / math.sqrt(self.terms)
                hidden *= _OUTLIER_CAUTION * _OUTLIER_BIAS[self.design.family]
                clip = counted.best_clip(noise, self._bias, hidden)
            else:
                clip = counted.best_clip(noise, _EARLY_BIAS * self._bias)
            spread = self.spread(1.5 * clip)
            cheap = min(_CHEAP_SCORE**2 / noise, _CHEAP_SPREAD) * spread / noise
            clip = float(np.clip(math.sqrt(cheap), clip, _MOST_RAISED * clip))
        residual = self._residual * (1 if is_last else _EARLY_RESIDUAL)
        if self.design.family != "gaussian":
            residual = max(residual, 1.0)  # that of one event, however rare events are
        usual_length = math.sqrt(np.trace(self.basis.curvature) / self.basis.mass)
        return max(clip, residual * self._weight * usual_length)

    def clipping_bias(self, clip: float) -> Doubles:
        """Return the expected outer product of the bias that this clip norm leaves in the score."""
        if not (counted := self._score_norms):
            return np.zeros((self.terms, self.terms))
        outliers, family = self._outliers(counted), self.design.family
        of_counted = _BIAS_IN_INTERVALS * _BIAS[family] * counted.excess(clip)
        of_hidden = _OUTLIER_BIAS[family] * outliers.excess(clip)
        return np.asarray((of_counted**2 + of_hidden**2) * outliers.directions)

    def curvature_clip(self, noise: float) -> float:
        """Return the clip norm for a curvature whose noise will be so many times that."""
        if not self._curvature_norms:
            return self._first_clips[1]
        clip = self._curvature_norms.best_clip(noise * math.sqrt(2 * self.terms), _CURVATURE_BIAS)
        return float(np.clip(_CHEAP_CURVATURE * self.rows / noise, clip, _MOST_RAISED * clip))

    def take_norms(self, query: NewtonQuery, sums: Sums[Doubles], stddevs: Sums[float]) -> None:
        scores = Norms.read(sums.score_norms, stddevs.score_norms, query.score_clip)
        traces = Norms.read(sums.curvature_norms, stddevs.curvature_norms, query.curvature_clip)
        self._score_norms = scores or self._score_norms
        self._curvature_norms = traces or self._curvature_norms

    def step(self, query: NewtonQuery, sums: Sums[Doubles], stddevs: Sums[float]) -> float:
        """Take a cautious Newton step. Return how far off it may end, in multiples of its noise."""
        basis, is_linear = self.basis, self.design.family == "gaussian"
        doubt = basis.take(unpacked(sums.curvature), stddevs.curvature, self.constant)
        values, vectors = np.linalg.eigh(basis.curvature + basis.unseen_curvature)
        values = np.hypot(values, doubt) + 1e-9 * self.rows
        # A direction that is lost in the noise hardly moves: this is Wiener's filter.
        gains = values / (values**2 + (stddevs.score / self.rare_effect) ** 2)
        step = vectors @ (gains * (vectors.T @ sums.score))
        moved = basis.matrix @ step
        self.coefficients = (
            self.coefficients + moved - self.overshoot(moved[:, None], _EARLY_FALL)[:, 0]
        )

        length, noise = np.linalg.norm(step), stddevs.score * math.sqrt(self.terms) / self.rows
        residual = math.sqrt(self.spread(1.5 * query.score_clip) / self.rows)
        error = stddevs.curvature * math.sqrt(self.terms / 2) / self.rows
        error += self.bend(step, basis.curvature)
        missed = float(np.clip(2 * max(error, length / residual), 0.3, 1))
        unexplained = np.clip(1 - (length**2 - noise**2) / residual**2, 0.1, 1) if is_linear else 1
        if self.design.family == "poisson":  # an extreme row's mean, and its pull, may be huge
            rises = np.clip(self._range_moves @ self.coefficients, 0, math.log(_LARGEST_RISE))
            basis.set_floor(np.exp(rises))
        growth = basis.whiten()
        if self._score_norms:
            self._score_norms = self._score_norms.times(math.sqrt(growth * unexplained))
        if self._curvature_norms:
            self._curvature_norms = self._curvature_norms.times(growth)
        return float(missed * length / noise)

    def bend(self, step: Doubles, curvature: Doubles) -> float:
        """Return how far a step moves a usual row's predictor, unless the model is linear."""
        if self.design.family == "gaussian":
            return 0.0
        return math.sqrt(max(float(step @ curvature @ step), 0) / self.basis.mass)

    def overshoot(self, steps: Doubles, fall: float = _LARGEST_FALL) -> Doubles:
        """Return by how much each column's Newton step is too long, as the model is not linear."""
        if self.design.family == "gaussian":
            return np.zeros_like(steps)
        predictor = np.clip(self._stand_ins @ self.coefficients + self._offset, -20, 20)
        mean, slope = (each[:, None] for each in self.design.mean_and_slope(predictor))
        moves = self._stand_ins @ steps
        aimed_at = np.maximum(mean + slope * moves, mean / fall)
        if self.design.family == "binomial":
            needed = logit(np.minimum(aimed_at, 1 - (1 - mean) / fall))
        else:
            needed = np.log(aimed_at)
        roots = np.sqrt(slope / slope.mean() + 1e-3)
        z, surplus = self._stand_ins @ self.basis.matrix, predictor[:, None] + moves - needed
        fitted, *_ = np.linalg.lstsq(z * roots, surplus * roots, rcond=1e-6)
        return np.asarray(self.basis.matrix @ fitted)

    def _outliers(self, counted: Norms) -> Outliers:
        rows, most = self._extremes, self._rows_per_person
        means, slopes = self.design.mean_and_slope(rows.x @ self.coefficients + rows.offset)
        z, residuals = rows.x @ self.basis.matrix, most * (rows.y - means)
        return hidden_outliers(counted, self.rows / most, self._mu, z, residuals, slopes)


def _constant(x: Doubles) -> Doubles:
    """Return the coefficients that come nearest to giving every row a predictor of 1."""
    lengths = np.linalg.norm(x, axis=0)
    return np.asarray(np.linalg.lstsq(x / lengths, np.ones(len(x)))[0] / lengths)


def _flat_predictor(design: Design, usual: DesignRows, least_mean: float) -> float:
    """Return the one predictor that fits all rows best."""
    mean = float(np.mean(usual.y))
    if design.family == "poisson":
        exposure, _ = design.mean_and_slope(usual.offset)
        return math.log(max(mean, least_mean) / max(float(np.mean(exposure)), _TINY))
    if design.family == "binomial":
        mean = logit(np.clip(mean, least_mean, 1 - least_mean))
    return mean - float(np.mean(usual.offset))


def _residual_to_keep(design: Design, possible: Doubles, usual: Doubles, rows_mu: float) -> float:
    """Return a residual that must not be clipped, whatever the noisy norms say.

    Where most outcomes are 0, a few large ones can carry the result and yet be lost in the noise.
    The clip norm then covers the outcome's public range, or for a count a quarter of it.
    """
    centre = np.median(usual)
    events = float(np.mean(usual != centre))
    if design.family == "binomial" or events >= 1 / 2:
        return 0.0
    reach = float(np.quantile(np.abs(possible - centre), 0.99))
    hidden = _ENOUGH_EVENTS / max(events * rows_mu, _ENOUGH_EVENTS)
    return reach * math.sqrt(hidden) / (4 if design.family == "poisson" else 1)
