"""Synthetic rows beside the real ones, without noise. ε does not cover it."""

from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Columns
from fedpriv.datasets.columns import find_feature
from fedpriv.datasets.schema import Number
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.synthesis.quality import binned_rows, shares_in
from fedpriv.study import rows as kept_rows
from fedpriv.study.folder import StudyFolder
from fedpriv.study.questions import columns_by_region
from fedpriv.study.synthesis.frame import SyntheticRows


@dataclass(frozen=True)
class TableDistance:
    columns: tuple[str, ...]
    misplaced: float  # the total variation: the fraction of rows that would have to change cells
    largest: float  # the error of the worst cell, as a fraction of all rows


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float
    median: float


@dataclass(frozen=True)
class Comparison:
    real_rows: int
    tables: tuple[TableDistance, ...]
    numbers: dict[str, tuple[Spread, Spread]]  # real, then synthetic


def require_the_rows(study: StudyFolder) -> None:
    if study.kit:
        raise FedprivError(
            "The real rows are on the regions' own machines, so nothing here can be compared.",
            "Leave the comparison out. The page on quality needs no real row.",
        )


def compare(study: StudyFolder, rows: SyntheticRows) -> Comparison:
    generator, question = rows.synthesis.generator, rows.question
    real = columns_by_region(kept_rows.load(study), Respondents((), None, rows.values.regions[:-1]))
    weights = np.asarray(real.weight, np.float64) if question.weighted else None
    real_bins, own_bins = binned_rows(generator, real), binned_rows(generator, rows.values)
    tables = []
    for table in (each.columns for each in rows.synthesis.measured):
        errors = np.abs(
            shares_in(generator, real_bins, table, weights) - shares_in(generator, own_bins, table)
        )
        names = tuple(question.columns[column] for column in table)
        tables.append(TableDistance(names, float(errors.sum() / 2), float(errors.max())))
    numbers = {}
    for name in (each for each in question.columns if each != question.region_column):
        if isinstance(feature := find_feature(study.schema, name), Number):
            both = _spread(real, feature, weights), _spread(rows.values, feature, None)
            if both[0] and both[1]:
                numbers[name] = both[0], both[1]
    return Comparison(len(real), tuple(tables), numbers)


def _spread(rows: Columns, feature: Number, weights: Doubles | None) -> Spread | None:
    values = np.clip(rows.values[feature.name], feature.min, feature.max)
    known = ~np.isnan(values)
    values, weights = values[known], (np.ones(len(known)) if weights is None else weights)[known]
    if not weights.sum():
        return None
    mean = float(np.average(values, weights=weights))
    deviation = float(np.average((values - mean) ** 2, weights=weights)) ** 0.5
    median = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    return Spread(mean, deviation, float(median))
