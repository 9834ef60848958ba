"""Hold a column's numbers to one unit, and to the scale of the schema's range."""

import numpy as np
import pandas as pd

from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.values.cells import matches
from fedpriv.datasets.values.column import Column
from fedpriv.datasets.values.majority import TOO_CLOSE, is_many, winner
from fedpriv.datasets.values.numbers import CURRENCY


def in_one_unit(column: Column, values: Doubles, missing: Bools, notices: list[str]) -> Doubles:
    """Refuse a mix of units. In a strict read, a few cells in another unit become NaN instead."""
    if column.strict:
        return np.where(_in_another_unit(column, values, notices), np.nan, values)
    if (mixed := column.mixed_units & ~missing).any():
        raise _mixed_units(column, mixed)
    return values


def percent_as_fractions(
    column: Column, values: Doubles, high: float, notices: list[str]
) -> Doubles:
    """Return 0.4 for 40%, where most percentages lie beyond a range that ends at 1 or below."""
    percent = matches(column.units, "^%$") & ~np.isnan(values)
    beyond, rows = column.counts[percent & (values > 1)].sum(), column.counts[percent].sum()
    cause = f"{column.name} has percentages, and the schema's range ends at {high:g}"
    if column.strict and is_many(beyond, column.counts[~column.blank].sum(), fraction=0.05):
        raise FedprivError(f"{cause}.", "Give the range in percent, as in `max: 100`.")
    if column.strict or beyond <= rows / 2:
        return values
    notices.append(f"{cause}, so 40% is read as 0.4.")
    return np.where(percent, values / 100, values)


def _mixed_units(column: Column, which: Bools) -> FedprivError:
    return FedprivError(
        f"The numbers in {column.name} do not share one unit: it has {column.described(which)}.",
        "Write all in one unit, or with none.",
    )


def _in_another_unit(column: Column, values: Doubles, notices: list[str]) -> Bools:
    """The numbers whose unit is not that of a clear majority, which a strict read leaves out.

    An amount may lack its currency, 0 needs no unit, and 64 may stand beside "90 years or older".
    """
    numbers, left_out = np.abs(values) > 0, np.zeros(len(values), np.bool_)
    if not (matches(column.units, ".") & numbers).any():
        return left_out
    units, bounded = np.asarray(column.units, object), column.marks.bounded
    is_money = matches(column.units, f"^(?:{CURRENCY})$")
    for which, kinds in ((numbers, np.where(is_money, "", units)), (numbers & is_money, units)):
        voters = which & ~bounded
        if not voters.any():
            continue
        votes = pd.Series(column.counts[voters]).groupby(kinds[voters]).sum()
        usual = votes.idxmax()
        odd = which & (kinds != usual) & ~(bounded & ((kinds == "") | (usual == "")))
        if not odd.any():
            continue
        verdict = None if column.by_person else winner(dict(zip(votes.index, votes, strict=True)))
        error = _mixed_units(column, odd)
        if verdict == TOO_CLOSE or is_many(column.counts[odd].sum(), column.counts[numbers].sum()):
            raise error
        if verdict is None:
            notices.append(f"Warning: {error.cause} The units are ignored.")
        else:
            left_out |= odd
    return left_out
