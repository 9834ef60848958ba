"""How precise tables will be, worked out from public facts before anything is spent."""

import math
from dataclasses import dataclass

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.estimators import Z
from fedpriv.jobs.tables.plan import TablePlan
from fedpriv.jobs.tables.quantiles import USUAL_BINS
from fedpriv.jobs.tables.question import TableQuestion
from fedpriv.queries.measures import COUNT_SCALE, SUM_SCALE, Histograms
from fedpriv.queries.residuals import Axes

_ROWS_IN_A_CELL = 1000.0  # where the number of rows is not public
_USUAL_WEIGHT = 0.25  # as a fraction of the cap


@dataclass(frozen=True)
class Margin:
    """What the noise will do to one table."""

    title: str
    cells: int
    margin: float  # half the width of a 95% interval, in the figure's own units
    words: str  # a sentence that says so, and for what cell it holds


def margins(
    question: TableQuestion, schema: Schema, respondents: Respondents, mu: float, rows: float | None
) -> list[Margin]:
    """Return each table's margin at this μ. `rows` is the public number of rows, if any."""
    plan = TablePlan(question, schema, respondents)
    stddev = plan.stddev(mu, plan.figure_rounds[-1], len(respondents.asked))
    found = []
    for columns, table in zip(question.by, plan.layout.tables, strict=True):
        margin, words = _margin(plan, table, Z * stddev, rows)
        if question.weighted:
            words += " Sampling error comes on top of that."
        found.append(Margin(question.title(columns), plan.layout.cells_of(table), margin, words))
    return found


def mu_for_margin(
    question: TableQuestion,
    schema: Schema,
    respondents: Respondents,
    margin: float,
    rows: float | None,
) -> float:
    """Return the least μ at which no table has a wider margin. Twice the μ halves a margin."""
    if not 0 < margin < math.inf:
        raise FedprivError(f"A margin cannot be {margin}.", "Give a number above 0.")
    return max(each.margin for each in margins(question, schema, respondents, 1.0, rows)) / margin


def _margin(plan: TablePlan, table: Axes, noise: float, rows: float | None) -> tuple[float, str]:
    """Return a margin and its sentence. `noise` is the margin of one measured value."""
    statistic, amount, residuals = plan.question.statistic, plan.layout.amount, plan.residuals
    of_a_cell = noise * math.sqrt(residuals.variance(table))
    if statistic in ("count", "total"):
        margin = of_a_cell * plan.weight_cap * (amount.largest if amount else 1)
        return margin, f"19 times in 20, the noise moves a {statistic} by under {_short(margin)}."
    groups = plan.layout.cells_of(table[:-1] if statistic == "share" else table)
    size = max(rows / groups, 1) if rows else _ROWS_IN_A_CELL
    cell = f"{'an average' if rows else 'a'} group of {size:,.0f} rows"
    if plan.question.weighted:
        size, cell = size * _USUAL_WEIGHT, f"{cell} whose weights average a quarter of the cap"
    if amount is None:
        # A share's noise is largest when the share is 0 or 1.
        of_group, parts = residuals.variance(table[:-1]), plan.layout.sizes[table[-1]]
        variance = residuals.variance(table) + max(of_group * (1 - 2 / parts), 0)
        margin = noise * math.sqrt(variance) / size
        points = f"{_short(100 * margin)} percentage points"
        return margin, f"19 times in 20, the noise moves a share in {cell} by under {points}."
    width = amount.high - amount.low
    if statistic == "mean":
        # A mean's noise is largest at an end of its range.
        margin = of_a_cell * math.hypot(1 / SUM_SCALE, 1 / COUNT_SCALE) * width / 2 / size
        return (
            margin,
            f"19 times in 20, the noise moves a mean in {cell} by under {_short(margin)}.",
        )
    level = plan.question.level or 0.5
    bins_on_each_side = USUAL_BINS / 2 + 1
    ranks = noise * math.sqrt(bins_on_each_side * (level**2 + (1 - level) ** 2))
    fraction = ranks / Histograms.scale(plan.layout) / size
    return fraction * width, (
        f"19 times in 20, the noise moves a quantile in {cell} by under about "
        f"{_short(100 * fraction)} percentiles. That is {_short(fraction * width)} "
        "if the values are spread evenly over their range."
    )


def _short(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"
