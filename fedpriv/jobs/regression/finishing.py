"""From the last round's numbers to a `Fit`, which names each coefficient for a reader."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedpriv.datasets.schema import Category, Date, Number
from fedpriv.jobs.regression.fit import LINEAR_IN_A_SHARE, Coefficient, Fit
from fedpriv.jobs.regression.inference import Inference
from fedpriv.jobs.regression.plan import RegressionPlan
from fedpriv.jobs.regression.variables import Variable
from fedpriv.jobs.tables.bands import shown
from fedpriv.queries.cells import LARGEST
from fedpriv.queries.design import Term
from fedpriv.queries.expressions import Apply, Read

_LOGS = {"log": math.log, "log2": math.log2, "log10": math.log10}
_DAYS_IN_A_YEAR = 365.25


def finished(
    plan: RegressionPlan, found: Inference | None, rows: float, notes: Sequence[str]
) -> Fit:
    """Return the result. Without `found`, no coefficient is estimable."""
    named = [_described(plan, *each) for each in zip(plan.names, plan.design.terms, strict=True)]
    covariance = np.zeros((len(named), len(named)))
    if found:
        known = found.estimable & np.isfinite(found.coefficients + np.diag(found.covariance))
        covariance = np.where(np.outer(known, known), found.covariance, 0)
        for at in np.flatnonzero(known):
            error = float(found.sampling_errors[at])
            named[at] = named[at].replace(value=float(found.coefficients[at]), sampling_error=error)
    if found and found.unseen_numbers:
        unseen = ", ".join(plan.names[at] for at in found.unseen_numbers)
        notes = [
            f"The noise hides how {unseen} varies, so the other terms cannot allow for it. It may "
            "hardly vary, or its range may be far too wide. Try its logarithm, or a larger ε.",
            *notes,
        ]
    if found and plan.is_linear_in_a_share:
        notes = [LINEAR_IN_A_SHARE, *notes]
    outcome, question = plan.formula.outcome, plan.question
    is_log = question.family == "gaussian" and _last_function(outcome) == "log"
    return Fit(
        formula=question.formula,
        family=question.family,
        outcome=_inside(outcome.name) if is_log else outcome.name,
        outcome_columns=tuple(_columns(plan, outcome)),
        outcome_scale="log" if is_log else "linear",
        condition=question.condition,
        weighted=question.weighted,
        person=plan.schema.person_column if plan.schema.rows_per_person > 1 else None,
        rows=max(round(rows), 0),
        coefficients=tuple(named),
        covariance=tuple(map(tuple, covariance.tolist())),
        stopped_early=found is None,
        notes=(*(_ranges(plan) if found else ()), *notes),
    )


def _ranges(plan: RegressionPlan) -> list[str]:
    reads = (read for each in plan.design.expressions for read in each.reads)
    clipped = {read.column: read for read in reads if read.high < LARGEST}
    ranges = [
        f"{name} {shown(feature, read.low)} to {shown(feature, read.high)}"
        for name, read in clipped.items()
        if not isinstance(feature := plan.features[name], Category)
    ]
    return [f"A value outside its range counts as the nearer end: {'; '.join(ranges)}."] * bool(
        ranges
    )


def _described(plan: RegressionPlan, name: str, term: Term) -> Coefficient:
    variables = [plan.variables[at] for at, _ in term]
    used = {at for at, _ in term}
    products = list(map(set, plan.formula.products))
    is_nested = all(used - {at} in products for at in used)
    is_nested &= all(len(set(_columns(plan, each))) == 1 for each in variables)
    found = Coefficient(
        is_nested=is_nested,
        name=name,
        term=":".join(each.text for each in variables) or name,
        place=min(at for at, product in enumerate(products) if used <= product),
        columns=tuple(dict.fromkeys(own for each in variables for own in _columns(plan, each))),
        variables=tuple(each.name for each in variables),
    )
    uses = Counter(
        column
        for product in plan.formula.products
        for column in {own for at in product for own in _columns(plan, plan.variables[at])}
    )
    if len(term) != 1 or any(uses[column] > 1 for column in found.columns):
        return found
    (variable,), ((_, level),) = variables, term
    if level is None:
        return _with_a_step(plan, found, variable)
    if not name.startswith(f"{variable.text}[T."):  # without an intercept, a level has no reference
        return found
    label, reference = dict(variable.levels)[level], variable.levels[0][1]
    return found.replace(is_plain=True, level=label, reference=reference)


def _with_a_step(plan: RegressionPlan, found: Coefficient, variable: Variable) -> Coefficient:
    assert variable.expression is not None
    name, step, words = variable.name, 1.0, "1"
    if log := _LOGS.get(_last_function(variable)):
        name, step, words = _inside(name), log(1.1), "10%"
    elif len(steps := variable.expression.steps) == 1 and isinstance(steps[0], Read):
        feature = plan.features[steps[0].column]
        if isinstance(feature, Date):
            step, words = _DAYS_IN_A_YEAR, "a year"
        elif isinstance(feature, Number):
            step = 10.0 ** math.floor(math.log10((feature.max - feature.min) / 15))
            step = max(step, 1.0) if feature.whole or feature.max - feature.min > 2 else step
            words = f"{step:,.10g}"
    return found.replace(is_plain=True, variables=(name,), step=step, step_words=words)


def _columns(plan: RegressionPlan, variable: Variable) -> list[str]:
    if variable.expression is None:
        return [str(plan.question.region_column)]
    return [read.column for read in variable.expression.reads]


def _last_function(variable: Variable) -> str:
    last = variable.expression.steps[-1] if variable.expression else None
    return last.function if isinstance(last, Apply) else ""


def _inside(call: str) -> str:
    return re.sub(r"^\w+\((.*)\)$", r"\1", call)
