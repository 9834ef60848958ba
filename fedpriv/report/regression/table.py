"""A regression's table of coefficients, and what a reader must know about it."""

import math
from collections.abc import Sequence

import numpy as np

from fedpriv.core.console import isolated
from fedpriv.core.result import Estimate
from fedpriv.jobs.regression.contrasts import each_coefficient
from fedpriv.jobs.regression.fit import Fit
from fedpriv.jobs.regression.question import MODEL_NAMES
from fedpriv.report.toolkit.table import Mark, ReportTable, TableColumn

NOT_ESTIMABLE = "not estimable"
_RATIOS = {
    "binomial": ("odds_ratio", "Odds ratio"),
    "poisson": ("rate_ratio", "Rate ratio"),
    "gaussian": ("percent", "Difference"),
}
_WHY_NOT = (
    f"A term is {NOT_ESTIMABLE} if too few rows tell it from the others at this ε. Its level or "
    "its reference level may be rare, it may repeat other terms, or all its rows may have the "
    "same outcome."
)


def title(fit: Fit) -> str:
    where = f", where {fit.condition}" if fit.condition else ""
    return isolated(f"{MODEL_NAMES[fit.family]} regression {fit.formula}{where}")


def number(value: float) -> str:
    """To three figures, and with no power of ten unless the number is tiny or huge."""
    if not (1e-7 <= abs(value) < 1e12):
        return f"{value:z.3g}"
    return f"{value:,.{max(2 - math.floor(math.log10(abs(value))), 0)}f}"


def coefficient(value: float) -> str:
    """A large one, such as an intercept, gets a figure more, or its interval would look empty."""
    return (
        f"{value:,.{max(3 - math.floor(math.log10(abs(value))), 0)}f}"
        if 1 <= abs(value) < 1e12
        else number(value)
    )


def percent(fraction: float) -> str:
    size = abs(fraction)
    if size < 0.01:
        return f"{100 * fraction:z.2g}%" if size > 1e-6 else f"{100 * fraction:z.4f}%"
    return f"{100 * fraction:,.{1 if size < 1 else 0}f}%"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def p_is(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def ratio_heading(fit: Fit) -> tuple[str, str]:
    """Return the key and the heading under which the coefficients' exponentials are shown."""
    return _RATIOS[fit.family]


def ratios(fit: Fit, alpha: float = 0.05) -> np.ndarray:
    """Return each coefficient's exponential with its interval: as a percentage for a logarithm."""
    found = each_coefficient(fit)
    with np.errstate(over="ignore"):
        grown = np.exp(np.column_stack([found.effect, found.conf_int(alpha)]))
    return np.asarray(100 * (grown - 1) if fit.family == "gaussian" else grown)


def coefficients(fit: Fit, name: str = "regression") -> ReportTable:
    found = each_coefficient(fit)
    columns = [
        TableColumn("term", "Term"),
        TableColumn("coefficient", "Coefficient", coefficient),
        TableColumn("standard_error", "Std. error", number),
        TableColumn("p_value", "p", p_value),
        TableColumn("noise_share", "Due to noise", "{:.0%}".format),
    ]
    if fit.is_multiplicative:
        is_percent = fit.family == "gaussian"
        show = (lambda value: percent(value / 100)) if is_percent else number
        columns.insert(4, TableColumn(*ratio_heading(fit), show))
    rows: list[Sequence[object]] = []
    figures = zip(found.conf_int(), found.pvalue, ratios(fit), fit.noise_shares, strict=True)
    for own, error, (ends, p, ratio, share) in zip(
        fit.coefficients, found.sd, figures, strict=True
    ):
        row: list[object] = [isolated(own.name), Mark(NOT_ESTIMABLE)]
        if own.value is not None:
            shown = [Estimate(*ratio.tolist()) if own.variables else None] * fit.is_multiplicative
            row[1:] = [
                Estimate(own.value, *ends.tolist()),
                float(error),
                float(p),
                *shown,
                float(share),
            ]
        rows.append(row + [None] * (len(columns) - len(row)))
    return ReportTable(name, title(fit), columns, rows)


def notes(fit: Fit) -> list[str]:
    """Return what the intervals cover, and what else shaped the result."""
    if fit.stopped_early:
        return list(map(isolated, fit.notes))
    rows, errors = float(f"{fit.rows:.3g}"), "robust to unequal variance"
    errors += ", weighted" * fit.weighted + f", and clustered by {fit.person}" * bool(fit.person)
    found = [
        f"It uses about {rows:,.0f} rows. Those that lack a value in the formula are left out.",
        "The 95% intervals allow for the sample and for the noise, and cover this model's fit to "
        f"the population. They are {errors}. “Due to noise” is the noise's part of their width.",
        *fit.notes,
    ]
    return [isolated(each) for each in found + [_WHY_NOT] * bool(np.isnan(fit.values).any())]
