"""From intervals to finished tables, with their labels, their printed figures and their notes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles
from fedpriv.datasets.wording import listed
from fedpriv.jobs.tables.bands import shown
from fedpriv.jobs.tables.estimators import Intervals
from fedpriv.jobs.tables.figures import Figures, Values
from fedpriv.jobs.tables.plan import TablePlan
from fedpriv.jobs.tables.printing import printed_counts, printed_shares
from fedpriv.queries.residuals import Axes


def finished_tables(
    plan: TablePlan, found: Intervals, answered: Sequence[str]
) -> tuple[Figures, ...]:
    """Return a table for each of the question's. `answered` names the nodes that are in them."""
    question, notes = plan.question, list(_notes(plan, answered))
    printed, all_agree = _printed(plan, found)
    if not all_agree:
        notes.append(
            "The printed counts of the tables that were asked together have one total, but some "
            "of their subtotals differ. The estimates agree in all."
        )
    return tuple(
        Figures(
            title=question.title(columns),
            by=columns,
            labels=tuple(plan.labels[name] for name in columns),
            statistic=question.statistic,
            of=question.of,
            estimate=_values(found.estimate[span]),
            low=_values(found.low[span]),
            high=_values(found.high[span]),
            printed=_values(printed[span]),
            lost=tuple(found.lost[span].tolist()),
            covers="population" if question.weighted else "records",
            notes=tuple(notes),
        )
        for columns, span in zip(question.by, plan.layout.spans(), strict=True)
    )


def _printed(plan: TablePlan, found: Intervals) -> tuple[Doubles, bool]:
    """Return the figures for publication, and whether they agree as their estimates do."""
    layout, statistic = plan.layout, plan.question.statistic

    def by_table(values: NDArray[Any]) -> dict[Axes, NDArray[Any]]:
        spans = zip(layout.tables, layout.spans(), strict=True)
        return {table: values[span].reshape(plan.residuals.shape(table)) for table, span in spans}

    tables, all_agree = by_table(found.estimate), True
    if statistic == "count":
        tables, all_agree = printed_counts(tables)
    elif statistic == "share":
        lows, lost = by_table(found.low), by_table(found.lost)
        tables = {t: printed_shares(each, lows[t], lost[t]) for t, each in tables.items()}
    elif statistic == "total" and layout.amount and layout.amount.low >= 0:
        return np.maximum(found.estimate, 0), True
    return np.concatenate([tables[table].ravel() for table in layout.tables]), all_agree


def _values(numbers: Doubles) -> Values:
    return tuple(None if math.isnan(number) else number for number in numbers.tolist())


def _notes(plan: TablePlan, answered: Sequence[str]) -> Iterator[str]:
    question, schema = plan.question, plan.schema
    if missing := [name for name in plan.respondents.asked if name not in answered]:
        yield f"{listed(missing, 20)} did not answer, so the figures leave their rows out."
    if question.condition:
        yield f"Only rows where {question.condition} are included."
    if number := plan.number:
        ends = f"{shown(number, number.min)} to {shown(number, number.max)}"
        yield f"A value of {number.name} outside {ends} counts as the nearer of those two."
        if number.missing:
            yield f"Rows with no value of {number.name} are left out."
    if schema.person:
        most = schema.person.max_rows
        yield f"The figures are of rows, not people. At most {most} of a person's rows are used."
    if schema.weight and question.weighted:
        cap = f"{schema.weight.max:,.10g}"
        yield f"Rows are weighted by {schema.weight.column}. A weight above {cap} counts as {cap}."
        yield (
            "The intervals allow for the noise, and for sampling people independently of one "
            "another. They do not allow for strata, or for clusters such as households."
        )
    elif schema.weight:
        yield f"The weights in {schema.weight.column} are not used."
