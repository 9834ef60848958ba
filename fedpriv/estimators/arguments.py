"""What scikit-learn passes to `fit`, brought into the form of a table's columns."""

import contextlib
import math
import numbers
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing, check_consistent_length
from sklearn.utils.validation import (
    _check_sample_weight,
)

from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.datasets.conform import classes_of
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.schema import Schema, Target, fold
from fedpriv.datasets.wording import counted, listed
from fedpriv.datasets.writing import typed_labels
from fedpriv.runs.call import Call

_FEW_TO_TELL = 4  # rows, as to whether y holds classes or their numbers


class RefusedInput(FedprivError, ValueError):
    """scikit-learn's tools expect a ValueError for input that cannot be used."""


@contextlib.contextmanager
def as_value_error() -> Iterator[None]:
    try:
        yield
    except FedprivError as error:
        raise RefusedInput(error.cause, error.fix) from error.__cause__


def with_a_target(table: pd.DataFrame, y: Any, *others: Any) -> tuple[Any, ...]:
    """Return the arguments of `fit` without the rows whose target is missing or infinite.

    scikit-learn would refuse them all, and under an ε no single row may decide that.
    """
    cells = np.asarray(y, object)
    if cells.shape not in ((len(table),), (len(table), 1)):
        return table, y, *others  # scikit-learn's checks say what is wrong with it
    targets = pd.Series(cells.ravel())
    lacking = (targets.isna() | targets.isin([math.inf, -math.inf])).to_numpy()
    if not lacking.any():
        return table, y, *others
    if lacking.all():
        raise RefusedInput("y is missing or infinite in every row.", "Pass each row's target.")
    check_consistent_length(table, *(each for each in others if np.ndim(each)))
    notify(f"Dropped {counted(lacking.sum())} whose y is missing or infinite.")
    rows = np.flatnonzero(~lacking)
    kept = (_safe_indexing(each, rows) if np.ndim(each) else each for each in (y, *others))
    return table.iloc[rows].reset_index(drop=True), *kept


def of_one_type(values: Sequence[Any]) -> NDArray[Any]:
    """Return a list as an array of its commonest type. NumPy would let any one value decide."""
    usual = Counter(map(type, values)).most_common(1)
    if not usual or usual[0][0] not in (int, bool):
        return np.asarray(values)
    whole = [value for value in values if isinstance(value, numbers.Real) and value % 1 == 0]
    return np.asarray(values, usual[0][0] if len(whole) == len(values) else None)


def with_weights(
    table: pd.DataFrame, given: Any, call: Call, schema: Schema | None, is_private: bool
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the table with a column of weights, and the settings that name it."""
    dataset, rule = call.settings.dataset, schema.weight if schema else None
    if is_private and np.shape(given) == (len(table),):
        weights = np.asarray(given)  # read as a file's column is, where a bad one drops its row
    else:
        weights = _check_sample_weight(given, np.empty((len(table), 0)), ensure_non_negative=True)
    name = dataset.weight or (rule.column if rule else unused_name(None, "sample_weight", table))
    if name in table.columns:
        raise RefusedInput(
            f"The weights are both the column {name} and `sample_weight`.", "Give one."
        )
    more: dict[str, Any] = {"dataset.weight": name}
    if not (is_private or rule or dataset.weight_cap):
        more["dataset.weight_cap"] = float(weights.max())
    return table.assign(**{name: weights}), more


def unused_name(name: object, otherwise: str, table: pd.DataFrame) -> str:
    """Return a name for a new column of the table."""
    found, taken = name if isinstance(name, str) and name.strip() else otherwise, table.columns
    while fold(found) in map(fold, taken):
        found += "_"
    return found


def codes_for(target: Target, y: NDArray[Any]) -> NDArray[Any] | None:
    """Return each class's code, if `y` holds codes: scikit-learn's ensembles and cross-validation
    number the sorted classes from 0 before they call `fit`."""
    if y.dtype.kind not in "iu" or target.threshold is not None:
        return None
    column = from_frame(pd.DataFrame({target.column: y})).columns[0]
    is_label = (classes_of(column, target, []) >= 0)[column.index]
    is_code = (y >= 0) & (y < len(target.classes))
    only_codes, only_labels = (is_code & ~is_label).sum(), (is_label & ~is_code).sum()
    # Between the two readings lies a refusal, so that one row never turns one into the other.
    if only_codes < _FEW_TO_TELL or only_labels > _FEW_TO_TELL:
        return None
    if _FEW_TO_TELL in (only_codes, only_labels):
        raise RefusedInput(
            f"y may hold the classes {listed(target.classes)}, or their numbers from 0.",
            "Remove the rows whose y is none of the classes.",
        )
    notify(f"y is read as the numbers, from 0, of the sorted classes {listed(target.classes)}.")
    return np.argsort(np.argsort(typed_labels(target, y)))
