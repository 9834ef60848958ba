"""One variable of a formula, such as `log(pay)` or `C(grade)`. It is parsed, never evaluated."""

import ast
import math
import re
from dataclasses import dataclass, replace
from typing import get_args

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.columns import all_features, find_feature
from fedpriv.datasets.drafting.draft import positive_last
from fedpriv.datasets.encoding import MISSING, OTHER
from fedpriv.datasets.schema import Category, Feature, Number, Schema, fold
from fedpriv.jobs.tables.bands import value_of
from fedpriv.jobs.tables.filters import position_among
from fedpriv.queries.cells import LARGEST, category_labels
from fedpriv.queries.design import MOST_TERMS
from fedpriv.queries.expressions import (
    MOST_STEPS,
    Apply,
    Binary,
    Constant,
    Expression,
    Read,
    Step,
    Unary,
)

_FUNCTIONS = tuple(name for name in get_args(Unary) if name != "negative")
_OPERATORS: dict[type[ast.AST], Binary] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_AS_LABELS = ("C", "factor", "as_factor", "relevel")
_ALLOWED = (
    f"A formula may use columns, C(), I(), Q(), offset() and {', '.join(_FUNCTIONS)}. "
    "Write a power as I(age**2), and a name with odd characters between backticks."
)
_A_NUMBER = re.compile(r"-?\d{1,15}(\.\d{1,15})?")


@dataclass(frozen=True)
class Variable:
    text: str  # as the formula has it
    expression: Expression | None  # None for the region
    name: str  # for a reader: the column's name, if it is no more than a column
    levels: tuple[tuple[int, str], ...] = ()  # if it holds labels: each one's value and its label
    reference: str | None = None  # the label that the formula names as such

    @property
    def has_labels(self) -> bool:
        return self.expression is None or bool(self.levels)


class VariableReader:
    """Reads the variables of one study's formulas."""

    def __init__(self, schema: Schema, region_column: str | None) -> None:
        self._schema, self._region = schema, region_column
        names = [*(each.name for each in all_features(schema)), *schema.dropped, region_column]
        self._names = {fold(name) for name in names if name}

    def variable(self, text: str) -> Variable:
        node, reference, as_labels = self._parsed(text), None, False
        while isinstance(node, ast.Call) and _called(node) in _AS_LABELS and node.args:
            reference, as_labels = reference or _reference(node), True
            node = node.args[0]
        name = self._column(node)
        if name and self._is_region(name):
            return Variable(text, None, str(self._region), reference=reference)
        feature = find_feature(self._schema, name) if name else None
        if isinstance(feature, Category):
            return replace(_category(text, feature), reference=reference)
        found = Variable(text, self._expression(node), feature.name if feature else _shown(node))
        if isinstance(_inside_i(node), ast.Compare):
            return replace(found, levels=((0, "False"), (1, "True")), reference=reference)
        if as_labels:
            return replace(found, levels=_whole_values(text, feature), reference=reference)
        return found

    def outcome(self, text: str) -> tuple[Variable, bool]:
        """Return the outcome as a number, and whether it is one of two answers and no amount."""
        node = self._parsed(text)
        name = self._column(node)
        feature = self._feature(name) if name else None
        if not isinstance(feature, Category) or _holds_numbers(feature):
            found = Variable(
                text, self._expression(node), feature.name if feature else _shown(node)
            )
            return found, isinstance(_inside_i(node), ast.Compare)
        if len(feature.categories) != 2:
            raise FedprivError(
                f"{feature.name} has {len(feature.categories)} labels, and an outcome has two.",
                f"Name the one to count, as in I({text} == {feature.categories[0]!r}) ~ ….",
            )
        declared = self._schema.optional_target
        is_target = declared is not None and declared.column == feature.name
        yes = (feature.categories if is_target else positive_last(feature.categories))[1]
        read = _read(feature, {label: label == yes for label in feature.categories})
        return Variable(text, Expression(steps=(read,)), f"{feature.name} being “{yes}”"), True

    def offset(self, text: str) -> Expression | None:
        """Return what is inside `offset(…)`, if that is the text."""
        node = self._parsed(text)
        is_offset = isinstance(node, ast.Call) and _called(node) == "offset"
        return self._expression(_only_argument(node)) if is_offset else None

    def _parsed(self, text: str) -> ast.expr:
        if fold(text) in self._names:
            return ast.Name(text)
        try:
            return ast.parse(text.replace("as.factor(", "as_factor("), mode="eval").body
        except (SyntaxError, ValueError):
            if re.fullmatch(r"[\w .]+", text):
                return ast.Name(text)  # so that the message suggests a column
            raise FedprivError(f"{text} in the formula cannot be read.", _ALLOWED) from None

    def _column(self, node: ast.expr) -> str | None:
        """Return the name of the column that this is. R's names may hold dots."""
        if isinstance(node, ast.Name):
            return node.id
        if isinstance(node, ast.Attribute) and fold(ast.unparse(node)) in self._names:
            return ast.unparse(node)
        if isinstance(node, ast.Call) and _called(node) == "Q":
            return _label(_only_argument(node))
        return None

    def _is_region(self, name: str) -> bool:
        return self._region is not None and fold(name) == fold(self._region)

    def _feature(self, name: str) -> Feature:
        if self._is_region(name):
            raise FedprivError(
                f"The region, {name}, can only stand by itself on the right of a formula.",
                f"To choose its reference, write C({name}, Treatment('NAME')).",
            )
        return find_feature(self._schema, name)

    def _expression(self, node: ast.expr) -> Expression:
        steps = self._steps(node)
        if len(steps) > MOST_STEPS:
            raise FedprivError(f"{_shown(node)[:60]}… is too long.", "Make it simpler.")
        if not any(isinstance(step, Read) for step in steps):
            raise FedprivError(f"{_shown(node)} in the formula uses no column.", "Leave it out.")
        return Expression(steps=tuple(steps))

    def _steps(self, node: ast.expr) -> list[Step]:
        if name := self._column(node := _inside_i(node)):
            return [_as_a_number(self._feature(name))]
        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) <= LARGEST:
                return [Constant(value=float(value))]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return [*self._steps(operand), Apply(function="negative")]
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                function = Apply(function=_OPERATORS[type(op)])
                return [*self._steps(left), *self._steps(right), function]
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
                return self._comparison(left, _OPERATORS[type(op)], right)
            case ast.Call() if (called := _called(node)) in _FUNCTIONS:
                return [*self._steps(_only_argument(node)), Apply.from_dict({"function": called})]
        raise FedprivError(f"{ast.unparse(node)} is not allowed in a formula.", _ALLOWED)

    def _comparison(self, left: ast.expr, operator: Binary, right: ast.expr) -> list[Step]:
        name = self._column(left)
        feature = self._feature(name) if name else None
        if feature and isinstance(right, ast.Constant):
            if not isinstance(feature, Category):
                value = Constant(value=value_of(feature, right.value))
                return [Read(column=feature.name), value, Apply(function=operator)]
            if operator in ("==", "!="):
                labels = [each for each in category_labels(feature) if each != MISSING]
                named = labels[position_among(labels, right.value, feature.name)]
                is_equal = operator == "=="
                return [_read(feature, {each: (each == named) == is_equal for each in labels})]
        return [*self._steps(left), *self._steps(right), Apply(function=operator)]


def _category(text: str, feature: Category) -> Variable:
    labels = feature.categories + (OTHER,) * feature.other
    read = _read(feature, {label: at for at, label in enumerate(labels)})
    return Variable(text, Expression(steps=(read,)), feature.name, tuple(enumerate(labels)))


def _read(feature: Category, numbers: dict[str, float]) -> Read:
    return Read(column=feature.name, numbers=tuple(map(numbers.get, category_labels(feature))))


def _holds_numbers(feature: Category) -> bool:
    return all(_A_NUMBER.fullmatch(label) for label in feature.categories)


def _as_a_number(feature: Feature) -> Read:
    if not isinstance(feature, Category):
        low, high = value_of(feature, feature.min), value_of(feature, feature.max)
        return Read(column=feature.name, low=low, high=high)
    if not _holds_numbers(feature):
        raise FedprivError(
            f"{feature.name} holds labels, so the formula cannot calculate with it.",
            f"Use it by itself, or compare it: I({feature.name} == {feature.categories[0]!r}).",
        )
    return _read(feature, {label: float(label) for label in feature.categories})


def _whole_values(text: str, feature: Feature | None) -> tuple[tuple[int, str], ...]:
    if not (
        isinstance(feature, Number) and feature.whole and feature.max - feature.min < MOST_TERMS
    ):
        raise FedprivError(
            f"{text} needs a category, or a column of up to {MOST_TERMS} whole numbers.",
            "Use it as a number, or compare it, as in I(age >= 50).",
        )
    values = range(math.ceil(feature.min), math.floor(feature.max) + 1)
    return tuple((value, str(value)) for value in values)


def _called(node: ast.Call) -> str:
    """Return the function's name. NumPy's own names for the allowed ones are allowed too."""
    name = ast.unparse(node.func)
    bare = re.sub(r"^(np|numpy)\.", "", name)
    return bare if bare in _FUNCTIONS else name


def _inside_i(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Call) and _called(node) == "I":
        node = _only_argument(node)
    return node


def _only_argument(node: ast.expr) -> ast.expr:
    if not isinstance(node, ast.Call) or len(node.args) != 1 or node.keywords:
        raise FedprivError(f"{ast.unparse(node)} must have one argument.", _ALLOWED)
    return node.args[0]


def _reference(node: ast.Call) -> str | None:
    """Return the label in `C(x, Treatment("a"))`, `relevel(x, ref="a")` and their variants."""
    given = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
    names = {keyword.arg for keyword in node.keywords}
    if len(given) > 1 or names - {"ref", "reference"}:
        raise FedprivError(
            f"{ast.unparse(node)} is not allowed in a formula.",
            "Choose a reference level as in C(grade, Treatment('junior')).",
        )
    if not given or ast.unparse(given[0]) in ("Treatment", "Treatment()"):
        return None
    if isinstance(inner := given[0], ast.Call) and _called(inner) == "Treatment":
        return _reference(ast.Call(node.func, [node.args[0], *inner.args], inner.keywords))
    return _label(given[0])


def _label(node: ast.expr) -> str:
    if not isinstance(node, ast.Constant):
        raise FedprivError(
            f"{ast.unparse(node)} is not allowed in a formula.", "Write a label between quotes."
        )
    return str(node.value)


def _shown(node: ast.expr) -> str:
    return re.sub(r"\bQ\('(.*?)'\)|\b(?:np|numpy)\.", r"\1", ast.unparse(_inside_i(node)))
