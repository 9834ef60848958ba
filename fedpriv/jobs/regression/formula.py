"""A formula as R and statsmodels users write it. Patsy parses it, and evaluates nothing."""

import re
from dataclasses import dataclass
from typing import Any

from patsy import INTERCEPT, ModelDesc, PatsyError
from patsy.parse_formula import parse_formula

from fedpriv.core.errors import FedprivError
from fedpriv.jobs.regression.variables import Variable, VariableReader
from fedpriv.queries.design import MOST_IN_A_PRODUCT, MOST_TERMS, MOST_VARIABLES
from fedpriv.queries.expressions import Apply, Expression

_LONGEST = 2000  # characters
_MOST_EXPANDED = 10_000  # products, before equal ones are merged
_EXAMPLE = "Write it like 'log(salary) ~ gender + age + I(age**2)'."
_QUOTED_OR_POWER = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|\^""")


@dataclass(frozen=True)
class Formula:
    text: str  # in one spelling, so that equal formulas are equal
    outcome: Variable
    is_binary: bool  # whether the outcome is one of two answers, and no amount
    variables: tuple[Variable, ...]
    products: tuple[tuple[int, ...], ...]  # of positions in `variables`; () is the intercept
    offset: Expression | None


def read_formula(written: str, reader: VariableReader) -> Formula:
    """Return the formula, or raise a FedprivError that says what is wrong with it."""
    if not isinstance(written, str) or written.count("~") != 1:
        raise FedprivError(
            "A formula is text with one ~ between the outcome and the terms.", _EXAMPLE
        )
    if len(written) > _LONGEST:
        raise FedprivError(
            f"The formula has more than {_LONGEST:,} characters.", "Use fewer terms."
        )
    try:
        tree = parse_formula(_QUOTED_OR_POWER.sub(_for_patsy, " ".join(written.split())))
        if _expanded(tree) > _MOST_EXPANDED:
            raise too_many_terms()
        return _from_description(ModelDesc.from_formula(tree), reader)
    except PatsyError as error:
        place = f" at {error.origin.relevant_code()!r}" if error.origin else ""
        raise FedprivError(
            f"The formula cannot be read{place}: {error.message}.", _EXAMPLE
        ) from None
    except (RecursionError, MemoryError):  # Python's parser raises the second for deep brackets
        raise FedprivError("The formula is nested too deeply.", "Make it simpler.") from None


def too_many_terms() -> FedprivError:
    return FedprivError(
        f"The formula has more than {MOST_TERMS} terms, counting one for each level of a category.",
        "Use fewer columns or interactions.",
    )


def _for_patsy(found: re.Match[str]) -> str:
    """Turn R's backticks and ^ into what patsy reads."""
    quoted, name = found.groups()
    return quoted or ("**" if name is None else f"Q({name!r})")


def _expanded(node: Any) -> int:
    """Return at least how many products this stands for, without working them out."""
    counts: list[int] = [_expanded(each) for each in node.args]
    if node.type == "**":
        if not node.args[0].args:  # R and patsy would silently drop the power
            written = node.origin.relevant_code()
            raise FedprivError(
                f"In a formula, {written} means interactions, and no power.", f"Write I({written})."
            )
        power = node.args[1].token.extra if node.args[1].type in ("ONE", "NUMBER") else ""
        if not power.isdecimal():
            written = node.origin.relevant_code()
            raise FedprivError(f"{written} needs a whole number as its power.", "Write (a + b)^2.")
        return int(counts[0] ** min(int(power), counts[0], 20))
    if node.type in ("*", ":", "/") and len(counts) == 2:
        return counts[0] * counts[1] + (0 if node.type == ":" else sum(counts))
    return sum(counts) or 1


def _from_description(parsed: Any, reader: VariableReader) -> Formula:
    left = [factor.code for term in parsed.lhs_termlist for factor in term.factors]
    if len(left) != 1:
        raise FedprivError("A formula has one outcome, before its ~.", _EXAMPLE)
    outcome, is_binary = reader.outcome(left[0])
    places: dict[str, int] = {}
    products, offset = [], None
    for term in parsed.rhs_termlist:
        codes = [factor.code for factor in term.factors]
        if len(codes) == 1 and (more := reader.offset(codes[0])):
            steps = (*offset.steps, *more.steps, Apply(function="+")) if offset else more.steps
            offset = Expression.from_dict({"steps": steps})
        else:
            products.append(tuple(places.setdefault(code, len(places)) for code in codes))
    if not products:
        raise FedprivError("The formula has no term to estimate.", _EXAMPLE)
    if len(places) > MOST_VARIABLES or max(map(len, products)) > MOST_IN_A_PRODUCT:
        raise FedprivError(
            f"A formula has at most {MOST_VARIABLES} variables, and {MOST_IN_A_PRODUCT} in a term.",
            "Use fewer.",
        )
    variables = tuple(map(reader.variable, places))
    if any(each.expression == outcome.expression or each.text == left[0] for each in variables):
        raise FedprivError(
            f"{left[0]} stands on both sides of the formula.", "Take it off the right."
        )
    right = [term.name() for term in parsed.rhs_termlist if term != INTERCEPT]
    right = ["0"] * (() not in products) + right
    text = f"{left[0]} ~ {' + '.join(right) or 1}"
    return Formula(text, outcome, is_binary, variables, tuple(products), offset)
