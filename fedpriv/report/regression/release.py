"""A regression in a study's release."""

from fedpriv.datasets.schema import Schema
from fedpriv.jobs.regression.fit import Fit
from fedpriv.jobs.regression.question import RegressionQuestion
from fedpriv.report.regression import sentences, table
from fedpriv.report.regression.forest import forest
from fedpriv.report.study.parts import Part
from fedpriv.report.toolkit.page import Section

NOUN = "regression"
_MECHANISM = (
    "A regression takes a few Newton steps. Each is a sum of people's clipped scores and "
    "curvatures, with Gaussian noise."
)


def part(question: RegressionQuestion, fit: Fit, schema: Schema, number: int) -> Part:
    name = f"regression-{number}"
    coefficients, plot = table.coefficients(fit, name), forest(fit, name)
    tables = [coefficients] * (not fit.stopped_early)
    findings = sentences.findings(fit)[1:] if tables else []
    section = Section(
        sentences.headline(fit),
        sentences.NO_CAUSE if tables else "",
        charts=[plot] if plot else [],
        tables=tables,
        notes=[*findings, *table.notes(fit)],
        anchor=f"finding-{name}",
        label=f"Regression {number}: {table.title(fit)}",
    )
    first = min(
        (each for each in fit.coefficients if each.columns),
        key=lambda each: each.place,
        default=None,
    )
    return Part([section], _MECHANISM, [*fit.outcome_columns, *(first.columns if first else ())])
