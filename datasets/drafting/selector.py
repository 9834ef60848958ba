"""What private drafting may ask of a budget. `privacy.selection.Selector` documents each part."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from fedpriv.core.arrays import Doubles, Ints


class Selector(Protocol):
    rows: int

    @property
    def left(self) -> float: ...
    def stddev(self, fraction: float = 1.0) -> float: ...
    def counts(self, counts: Ints, fraction: float) -> Doubles: ...
    def common(self, counts: Mapping[str, int], fraction: float) -> dict[str, float]: ...
    def split(
        self, fraction: float, parts: int = 1, rows: int | None = None
    ) -> Sequence["Selector"]: ...
