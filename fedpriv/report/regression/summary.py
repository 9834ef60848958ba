"""A regression as text, for the terminal and for `summary()`."""

import math
from collections.abc import Sequence

from fedpriv.core.console import aligned, isolated
from fedpriv.jobs.regression.contrasts import Contrasts, JointTest
from fedpriv.jobs.regression.fit import LINEAR_IN_A_SHARE, Fit
from fedpriv.report.regression import sentences, table
from fedpriv.report.regression.table import NOT_ESTIMABLE, number, p_is, p_value
from fedpriv.study.regression import Preview

_ROWS_TO_SHOW = (2_000, 20_000, 200_000)


def summary(fit: Fit) -> str:
    notes = " ".join(table.notes(fit))
    if fit.stopped_early:
        return f"{table.title(fit)}\n{notes}"
    columns, rows = table.coefficients(fit).shown()
    header = [str(column.heading) for column in columns]
    cells = [
        [name, value, ends.replace("–", " to "), *(text for text, _ in rest)]
        for (name, _), (value, ends), *rest in rows
    ]
    lines = aligned([*header[:2], "95% interval", *header[2:]], cells)
    said = [*found, sentences.NO_CAUSE, ""] if (found := sentences.findings(fit)) else []
    return "\n".join([table.title(fit), *lines, "", *said, notes])


def tested(hypothesis: str, found: Contrasts, joint: JointTest) -> str:
    rows: list[Sequence[str]] = []
    each = zip(found.names, found.effect, found.conf_int(), found.pvalue, strict=True)
    for name, effect, (low, high), p in each:
        figures = [NOT_ESTIMABLE, "", ""]
        if not math.isnan(effect):
            figures = [number(effect), f"{number(low)} to {number(high)}", p_value(p)]
        rows.append([name, *figures])
    lines = [
        f"Test of {isolated(hypothesis)}",
        *aligned(["Contrast", "Estimate", "95% interval", "p"], rows),
    ]
    if joint.df > 1 and not math.isnan(joint.pvalue):
        test = f"χ² = {joint.statistic:,.1f} with {joint.df} degrees of freedom"
        lines.append(f"Together: {test}, {p_is(joint.pvalue)}.")
    return "\n".join(lines)


def preview(found: Preview) -> str:
    lines = [f"It has {len(found.terms)} terms: {isolated(', '.join(found.terms))}."]
    if found.is_linear_in_a_share:
        lines.append(LINEAR_IN_A_SHARE)
    if found.rows is None:
        lines.append("The number of rows is not public, and the intervals depend on it.")
    for rows in _ROWS_TO_SHOW if found.rows is None else (found.rows,):
        times = found.widening(rows)
        words = f"an interval is about {times:.2g} times as wide as without noise"
        lines.append(
            f"  With {rows:,.0f} rows, {words if math.isfinite(times) else 'no term is estimable'}."
        )
    lines.append(
        "Rare levels, heavy tails and terms that nearly repeat each other widen it further."
    )
    lines.append(
        "Nothing was spent." + " The budget could not pay for this." * (not found.affordable)
    )
    return "\n".join(lines)
