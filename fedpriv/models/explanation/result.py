"""Each feature's effect on the prediction, in the table's own words and units."""

from typing import TYPE_CHECKING, Literal

from fedpriv.core.result import Result

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = (
    *("feature", "importance", "value", "from", "to", "share"),
    *("outcome", "effect", "effect_low", "effect_high"),
)


class FeatureEffect(Result):
    name: str
    kind: Literal["number", "date", "category"]
    log: bool = False  # whether a number's bins are even on a log scale
    importance: float  # the effect's standard deviation over the rows, less the noise's part
    labels: tuple[str, ...]  # one for each bin
    ranges: tuple[tuple[float, float], ...]  # of a number's ordered bins; a date counts days
    shares: tuple[float, ...]  # of the rows in each bin
    effects: tuple[tuple[float, ...], ...]  # (outcome, bin), against the average row
    margins: tuple[tuple[float, ...], ...] | None  # the same; 95% for the noise, if it is known


class Explanation(Result):
    model: str
    outcomes: tuple[str, ...]  # the second of two classes, each of more, or the amount's name
    unit: str  # of an effect
    features: tuple[FeatureEffect, ...]  # from the most important
    interactions: float  # the share of the model's variance that single effects leave out
    method: str

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        nan, rows = float("nan"), []
        for each in self.features:
            for k, outcome in enumerate(self.outcomes):
                for at, label in enumerate(each.labels):
                    ends = each.ranges[at] if at < len(each.ranges) else (nan, nan)
                    effect, margin = (
                        each.effects[k][at],
                        each.margins[k][at] if each.margins else nan,
                    )
                    where = each.name, each.importance, label, *ends, each.shares[at], outcome
                    rows.append((*where, effect, effect - margin, effect + margin))
        return pd.DataFrame(rows, columns=list(_COLUMNS))
