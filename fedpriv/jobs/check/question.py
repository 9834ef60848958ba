"""What a check is asked, and what it answers. All of the answer follows from noisy counts."""

from collections.abc import Sequence
from typing import Literal

from fedpriv.core.errors import FedprivError
from fedpriv.core.result import Estimate
from fedpriv.core.settings.base import Count, Frozen
from fedpriv.datasets.columns import all_features, find_feature
from fedpriv.datasets.schema import Schema

MOST_COLUMNS = 200


class CheckQuestion(Frozen):
    columns: tuple[str, ...]  # in the schema's order
    number: Count = 1  # among the checks of these columns, so that a mended file is asked anew

    @property
    def words(self) -> str:
        return "A check of the regions' data"

    @property
    def by_region(self) -> bool:
        return True


def check_question(schema: Schema, columns: Sequence[str] = ()) -> CheckQuestion:
    """Return the question about some columns, or about all."""
    wanted = {find_feature(schema, name).name for name in columns}
    names = [each.name for each in all_features(schema) if each.name in wanted or not wanted]
    if len(names) > MOST_COLUMNS:
        raise FedprivError(
            f"A check takes up to {MOST_COLUMNS} columns, and these are {len(names):,}.",
            "Name those to check.",
        )
    return CheckQuestion(columns=tuple(names))


class Fault(Frozen):
    """A column of one region that cannot be squared with the other regions'."""

    region: str
    column: str
    # `share` is what `cells` hold of the region's rows if it is "empty", and else of its values.
    # If two cells are "swapped", it is how much more often the first goes with a half of
    # `other_column`'s values.
    kind: Literal["empty", "unit", "codes", "swapped"]
    cells: tuple[str, ...]
    share: float
    usual: float  # the same in the median region
    other_column: str | None = None  # that shows the swap
    or_the_other: bool = False  # whether the swap may as well lie in that column


class Difference(Frozen):
    """A region's share of rows in one cell of a column, where that is clearly not the rest's."""

    region: str
    column: str
    cell: str
    share: Estimate
    rest: float  # of the rows of all other regions


class Checked(Frozen):
    rows: dict[str, float]  # of each region that has answered, with noise
    absent: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    differences: tuple[Difference, ...] = ()  # by region, and the largest first
    # What it could have found: faults in regions of so many rows, and no swap in these columns.
    fewest_rows: float = 0.0
    blind_to_swaps: tuple[str, ...] = ()

    @property
    def too_small(self) -> list[str]:
        return [name for name, rows in self.rows.items() if rows < self.fewest_rows]
