"""Arithmetic on a row's columns, as plain data: functions from a fixed list, and no code."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fedpriv.core.arrays import Doubles
from fedpriv.core.rows import Columns
from fedpriv.core.settings.base import Frozen
from fedpriv.datasets import limits
from fedpriv.datasets.schema import Category, Feature
from fedpriv.queries.cells import LARGEST, Bounded, category_labels

MOST_STEPS = 40

Unary = Literal["negative", "log", "log1p", "log2", "log10", "sqrt", "abs"]
Binary = Literal["+", "-", "*", "/", "**", "==", "!=", "<", "<=", ">", ">="]
_FUNCTIONS: dict[str, np.ufunc] = {
    "negative": np.negative,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


class Read(Frozen):
    """A column. For a category, `numbers` says what each of its labels counts as, if anything."""

    type: Literal["read"] = "read"
    column: str
    numbers: Annotated[
        tuple[Bounded | None, ...], Field(max_length=limits.CATEGORIES.most + 2)
    ] = ()
    low: Bounded = -LARGEST  # a number outside counts as the nearer end
    high: Bounded = LARGEST

    def of(self, rows: Columns) -> Doubles:
        own = rows.values[self.column]
        if not self.numbers:
            return np.clip(np.asarray(own, np.float64), self.low, self.high)
        return np.array(self.numbers, np.float64).take(own, mode="clip")

    def fits(self, feature: Feature | None) -> bool:
        labels = category_labels(feature) if isinstance(feature, Category) else ()
        return feature is not None and len(self.numbers) == len(labels)


class Constant(Frozen):
    type: Literal["constant"] = "constant"
    value: Bounded


class Apply(Frozen):
    """A function of the last one or two results."""

    type: Literal["apply"] = "apply"
    function: Unary | Binary


Step = Annotated[Read | Constant | Apply, Field(discriminator="type")]


class Expression(Frozen):
    """Steps in postfix order: `log(pay + 1)` is pay, 1, +, log."""

    steps: Annotated[tuple[Step, ...], Field(max_length=MOST_STEPS)]

    @property
    def reads(self) -> list[Read]:
        return [step for step in self.steps if isinstance(step, Read)]

    def of(self, rows: Columns) -> Doubles:
        """Return each row's value. It is NaN where a column is missing or a result undefined."""
        results: list[Any] = []
        for step in self.steps:
            if isinstance(step, Apply):
                function = _FUNCTIONS[step.function]
                results[-function.nin :] = [_applied(function, results[-function.nin :])]
            else:
                results.append(step.of(rows) if isinstance(step, Read) else step.value)
        return np.broadcast_to(np.asarray(results[0], np.float64), len(rows))

    @model_validator(mode="after")
    def _refuse_disorder(self) -> Self:
        depth = 0
        for step in self.steps:
            depth += 1 - _FUNCTIONS[step.function].nin if isinstance(step, Apply) else 1
            if depth < 1:
                raise ValueError("a function lacks an argument")
        if depth != 1:
            raise ValueError("an expression has one result")
        return self


def _applied(function: Callable[..., Any], arguments: list[Any]) -> Doubles:
    """NaN stays NaN, although a comparison with it is false and its 0th power is 1."""
    with np.errstate(all="ignore"):
        result = np.asarray(function(*arguments), np.float64)
    defined = np.isfinite(result)
    for each in arguments:
        defined = defined & np.isfinite(each)
    return np.where(defined, result, np.nan)
