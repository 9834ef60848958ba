"""One finished table: a figure and its 95% interval for each cell."""

from itertools import product
from typing import TYPE_CHECKING, Literal

from fedpriv.core.result import Result

if TYPE_CHECKING:
    import pandas as pd

Statistic = Literal["count", "share", "total", "mean", "quantile"]
Values = tuple[float | None, ...]  # one for each cell; None where the noise leaves no figure


class Figures(Result):
    """The cells are every combination of `labels`, with the last column changing fastest."""

    title: str  # such as "Mean salary by gender"
    by: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]  # for each column of `by`
    statistic: Statistic  # a share is of the rows that agree in all but the last column of `by`
    of: str | None  # the number that is added up, averaged or ranked
    estimate: Values  # unbiased for counts and totals, and so at times below 0
    low: Values
    high: Values
    printed: Values  # for publication: counts are whole, not negative, and add up
    lost: tuple[bool, ...]  # whether the figure cannot be told from the noise
    # "records": the interval allows for the noise. "population": for the sampling as well.
    covers: Literal["records", "population"]
    notes: tuple[str, ...]  # whole sentences: the filter, the weights, what was clipped

    @property
    def cells(self) -> list[tuple[str, ...]]:
        return list(product(*self.labels))

    def frame(self) -> "pd.DataFrame":
        """Return a row for each cell: the columns, then estimate, low and high."""
        import pandas as pd

        figures = {"estimate": self.estimate, "low": self.low, "high": self.high}
        cells = pd.DataFrame(self.cells, columns=list(self.by), dtype="str")
        frame = pd.concat([cells, pd.DataFrame(figures, dtype=float)], axis=1)
        frame.attrs = {"title": self.title, "covers": self.covers, "notes": list(self.notes)}
        return frame
