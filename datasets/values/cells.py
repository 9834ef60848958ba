"""Arrays of text, and the outcome of parsing them. Python sees only cells beyond ASCII."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.schema import fold

Cells: TypeAlias = Any  # an Arrow array of strings without nulls; Arrow ships no types

_INVISIBLE = r"[\x00-\x08\x0e-\x1f\x7f\x{200b}\x{feff}]"
_UNTIDY = r'[^!-~ ]|^ | $|  |^="'


def as_cells(texts: Iterable[str]) -> Cells:
    return pa.array(list(texts), pa.large_string())


def matches(cells: Cells, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(cells, pattern), np.bool_)


def substitute(cells: Cells, pattern: str, replacement: str) -> Cells:
    return pc.replace_substring_regex(cells, pattern, replacement)


def positions(cells: Cells, wanted: Cells) -> Ints:
    """Return where each cell stands in `wanted`, or -1."""
    return np.array(pc.index_in(cells, value_set=wanted).fill_null(-1), np.int64)


def among(cells: Cells, texts: Iterable[str]) -> Bools:
    return positions(cells, as_cells(texts)) >= 0


def to_doubles(cells: Cells, where: Bools) -> Doubles:
    """Plainly written numbers at `where`, and NaN elsewhere."""
    numbers = np.full(len(cells), np.nan)
    numbers[where] = np.asarray(cells.filter(where).cast(pa.float64()))
    return numbers


def spell(numbers: Doubles) -> Cells:
    """Numbers in their shortest spelling: 12, not 12.0. NaN is a blank."""
    whole = (numbers == np.round(numbers)) & (np.abs(numbers) < 2**53)
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.large_string())
    others = pa.array(numbers, from_pandas=True).cast(pa.large_string())
    return pc.if_else(whole, integers, others).fill_null("")


def as_meant(numbers: Doubles) -> Doubles:
    """Return 0.1 for 0.10000000149011612, which is a float32's 0.1, whatever type holds it now."""
    with np.errstate(over="ignore"):
        narrow = numbers.astype(np.float32)
    widened = (narrow == numbers) & (numbers != np.round(numbers))
    if not widened.any():
        return numbers
    # Halves and eighths are exact in both types, and have few digits.
    widened[widened] = matches(pa.array(numbers[widened]).cast("str"), r"[\d.]{16}")
    meant = numbers.copy()
    meant[widened] = np.asarray(pa.array(narrow[widened]).cast("str").cast("float64"))
    return meant


def tidy(cells: Cells) -> Cells:
    """Remove what cannot be seen: padding, control characters and the form of accents."""
    if not matches(cells, _UNTIDY).any():
        return cells
    cells = substitute(substitute(cells, _INVISIBLE, ""), r"[\s\p{Z}\x0b]+", " ")
    # ="007" is how exports stop a spreadsheet from eating zeros.
    cells = substitute(pc.utf8_trim(cells, " "), r'^="([^"]*)"$', r"\1")
    return _beyond_ascii(cells, partial(unicodedata.normalize, "NFC"))


def tidy_texts(texts: list[str]) -> list[str]:
    """`tidy` for one row. Arrow compiles a pattern for each call, which costs more than a row."""
    if not any(re.search(_UNTIDY, text) for text in texts):
        return texts
    return list(tidy(as_cells(texts)).to_pylist())


def folded(cells: Cells) -> Cells:
    """`schema.fold` of tidy cells."""
    return _beyond_ascii(pc.ascii_lower(cells), fold)


def _beyond_ascii(cells: Cells, change: Callable[[str], str]) -> Cells:
    which = pc.invert(pc.string_is_ascii(cells))
    changed = as_cells([change(text) for text in cells.filter(which).to_pylist()])
    return pc.replace_with_mask(cells, which, changed) if len(changed) else cells


@dataclass(frozen=True)
class Parsed:
    values: Doubles  # NaN where a cell is unreadable or in doubt
    readable: Bools  # under at least one convention
    guesses: Sequence[str] = ()
    ambiguity: FedprivError | None = None

    def certain(self) -> Doubles:
        """The values. Doubt stops only the work that needs them."""
        if self.ambiguity:
            raise self.ambiguity
        return self.values
