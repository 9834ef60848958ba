"""A plain sentence for each of a regression's findings. It claims no cause."""

import math
from collections.abc import Iterator

from fedpriv.core.console import isolated
from fedpriv.jobs.regression.contrasts import all_zero, each_coefficient
from fedpriv.jobs.regression.fit import Coefficient, Fit
from fedpriv.report.regression.table import NOT_ESTIMABLE, number, p_is, percent
from fedpriv.report.toolkit import numbers

NO_CAUSE = (
    "Each finding compares records that are alike in the model's other columns. It shows what goes "
    "together, and not what causes what."
)
_CLEAR = 0.05  # the p-value below which a link is called clear


def findings(fit: Fit) -> list[str]:
    """Return the sentences in the formula's order. Terms that share a column share a sentence."""
    found = dict(_plain(fit)) | dict(_joint(fit))
    order = sorted(found, key=lambda at: (fit.coefficients[at].place, at))
    return [isolated(found[at]) for at in order]


def headline(fit: Fit) -> str:
    """Return the finding of the formula's first term, which is most often the question."""
    if fit.stopped_early or all(each.value is None for each in fit.coefficients):
        return f"A regression of {isolated(fit.outcome)} could not tell anything at this ε."
    return next(iter(findings(fit)), f"A regression gives the mean of {isolated(fit.outcome)}.")


def _plain(fit: Fit) -> Iterator[tuple[int, str]]:
    intervals = each_coefficient(fit).conf_int()
    for at, (own, (low, high)) in enumerate(zip(fit.coefficients, intervals, strict=True)):
        if own.is_plain:
            yield at, _sentence(fit, own, own.step * low, own.step * high)


def _sentence(fit: Fit, own: Coefficient, low: float, high: float) -> str:
    (name,), subject = own.variables, _subject(fit)
    where, other, link = f"{name} is {own.step_words} higher", "", f"with {name}"
    if own.reference == "False":
        where, other, link = name, " than elsewhere", f"where {name}"
    elif own.level is not None:
        where, other = f"{name} is “{own.level}”", f" than where it is “{own.reference}”"
        link = f"between “{own.level}” and “{own.reference}” of {name}"
    if own.value is None:
        return f"The difference in {subject} {link} is {NOT_ESTIMABLE}."
    verb = "are" if fit.family == "binomial" else "is"
    if low <= 0 <= high:
        other = other.replace("than", "from", 1)
        return (
            f"Where {where}, {subject} {verb} not clearly different{other}: "
            f"anything from {_change(fit, low)} to {_change(fit, high)}."
        )
    near, far = (_size(fit, end) for end in sorted((low, high), key=abs))
    change = _change(fit, own.step * own.value)
    return f"Where {where}, {subject} {verb} {change}{other} (95% interval {near} to {far})."


def _joint(fit: Fit) -> Iterator[tuple[int, str]]:
    """A coefficient of a power or an interaction means little by itself, so test them together."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for at, own in enumerate(fit.coefficients):
        if own.columns and not own.is_plain and fit.has_intercept:
            groups.setdefault(own.columns, []).append(at)
    for columns, own_places in groups.items():
        places, words = own_places, f"{fit.outcome} varies with {columns[0]}"
        if len(columns) > 1:
            others = numbers.listing(list(columns[1:]))
            words = f"the link between {columns[0]} and {fit.outcome} differs with {others}"
        else:  # all terms with this column, since its main effect holds at one reference only
            places = [at for at, own in enumerate(fit.coefficients) if columns[0] in own.columns]
        if not all(fit.coefficients[at].is_nested for at in places):
            terms = dict.fromkeys(fit.coefficients[at].term for at in own_places)
            places, words = own_places, f"the model needs {' + '.join(terms)}"
        known = [at for at in places if fit.coefficients[at].value is not None]
        p = all_zero(fit, known).pvalue if known else math.nan
        test = f"{p_is(p)} for {numbers.several(len(known), 'term')}"
        said = f"It is {'clear' if p < _CLEAR else 'not clear'} that {words} ({test})."
        yield own_places[0], f"Whether {words} is {NOT_ESTIMABLE}." if math.isnan(p) else said


def _subject(fit: Fit) -> str:
    if fit.family == "binomial":
        return f"the odds of {fit.outcome}"
    if fit.is_linear_in_a_share:
        is_a_column = fit.outcome in fit.outcome_columns
        return f"the chance of {fit.outcome}" + " being 1" * is_a_column
    return fit.outcome if fit.outcome_scale == "log" else f"the mean of {fit.outcome}"


def _size(fit: Fit, value: float) -> str:
    if fit.is_multiplicative:
        return percent(abs(math.expm1(min(value, 100))))
    return number(abs(100 * value if fit.is_linear_in_a_share else value))


def _change(fit: Fit, value: float) -> str:
    unit = " percentage points" * fit.is_linear_in_a_share
    return f"{_size(fit, value)}{unit} {'lower' if value < 0 else 'higher'}"
