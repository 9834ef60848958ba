"""Each feature's effect on the prediction, in the table's own words and units."""

import math
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator

from fedpriv.core.result import Estimate, Result
from fedpriv.models.explanation.labels import reading_order

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("feature", "importance", "value", "from", "to", "share", "outcome", "effect")


class FeatureEffect(Result):
    name: str
    kind: Literal["number", "date", "category"]
    log: bool = False  # whether a number's bins are even on a log scale
    importance: float  # the effect's standard deviation over the rows
    labels: tuple[str, ...]  # one for each bin
    ranges: tuple[tuple[float, float], ...]  # of a number's ordered bins; a date counts days
    shares: tuple[float, ...]  # the fraction of the rows in each bin
    effects: tuple[tuple[float, ...], ...]  # (outcome, bin), against the average row
    # An effect has no interval. Those in older files cover too rarely, and are not read.
    margins: Annotated[None, BeforeValidator(lambda _: None)]

    @property
    def order(self) -> list[int]:
        """The bins' positions, in the order in which to show them."""
        if self.kind == "category":
            return reading_order(self.labels)
        return list(range(len(self.labels)))


class RegionLevels(Result):
    """The target in each region, among the records trained on, with 95% intervals for the noise."""

    column: str  # the name that the region has among the features
    names: tuple[str, ...]
    measure: Literal["share", "mean", "geometric mean"]
    # (outcome, region). None where the region's records cannot be told from the noise.
    levels: tuple[tuple[Estimate | None, ...], ...]
    national: tuple[Estimate | None, ...]  # for each outcome, of these regions together


class Explanation(Result):
    model: str
    outcomes: tuple[str, ...]  # the second of two classes, each of more, or a continuous target
    unit: Literal["log-odds", "natural logarithm", "amount"]  # of an effect
    # Under a logarithm: the average row's log(1 + target).
    average: float | None = None
    share_noise: float = 0.0  # the standard deviation of the noise in a bin's fraction
    features: tuple[FeatureEffect, ...]  # from the most important
    interactions: float  # the fraction of the model's variance that single effects leave out
    method: str
    regions: RegionLevels | None = None

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        no_range = math.nan, math.nan
        rows = []
        for each in self.features:
            order = each.order
            for outcome, effects in zip(self.outcomes, each.effects, strict=True):
                for at in order:
                    ends = each.ranges[at] if at < len(each.ranges) else no_range
                    where = each.name, each.importance, each.labels[at], *ends, each.shares[at]
                    rows.append((*where, outcome, effects[at]))
        return pd.DataFrame(rows, columns=list(_COLUMNS))
