"""What a strict read may learn from the rows: only what no single row can overturn.

Each row has one vote, as on whether dates have the day first. A clear lead decides, a small lead
decides nothing, and the one lead between the two gets the file refused. So two tables that differ
in one row, and are both read, are read alike.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.datasets.values.cells import Cells, Parsed, matches
from fedpriv.datasets.wording import shortened

CLEAR_LEAD = 5
TOO_CLOSE = "too close to call"
_FEWEST_OF_MANY = 5


def is_many(rows: int, out_of: int, fraction: float = 0.01) -> bool:
    """Whether enough rows have a fault to blame the whole file, and not a few odd rows."""
    return bool(rows >= _FEWEST_OF_MANY and rows > fraction * out_of)


def winner(
    votes: Mapping[str, int], otherwise: Callable[[], str | None] = lambda: None
) -> str | None:
    """Return the choice with a clear lead, `TOO_CLOSE` if it is one vote short, or `otherwise`."""
    leader = max(votes, key=votes.__getitem__)
    lead = votes[leader] - max((n for choice, n in votes.items() if choice != leader), default=0)
    if lead >= CLEAR_LEAD:
        return leader
    fallback = otherwise()
    return TOO_CLOSE if lead == CLEAR_LEAD - 1 and fallback != leader else fallback


@dataclass(frozen=True)
class TwoWays:
    """A column's distinct cells under the two values of a setting, such as dataset.dates."""

    setting: str
    readings: Mapping[str, Doubles]  # NaN where that value cannot read the cell
    proofs: Mapping[str, Bools]  # the cells that vote for each value
    default: str | None = None  # what the kind of file implies

    def settle(
        self,
        name: str,
        cells: Cells,
        counts: Ints,
        usual: Callable[[], str | None],
        *,
        by_person: bool,
    ) -> Parsed:
        """Read each cell by itself. Those with two meanings follow the column, else the file.

        `usual` gives the file's vote. One person may have any number of rows, so `by_person` the
        votes can get the file refused, but decide nothing.
        """
        one, other = self.readings.values()
        values, ambiguous = np.fmax(one, other), np.abs(one - other) > 0
        readable = ~np.isnan(values)
        if not ambiguous.any():
            return Parsed(values, readable)
        votes = {choice: int(counts[proof].sum()) for choice, proof in self.proofs.items()}
        rows = int(counts[matches(cells, ".")].sum())  # or a few dates among words would be many
        many = is_many(int(counts[ambiguous].sum()), rows)
        choice = winner(votes, usual)
        if by_person and choice != self.default:
            choice = None if many else self.default
        found = f"In column {name}, {shortened(str(cells[int(ambiguous.argmax())]))}"
        likeliest = sorted(votes, key=lambda value: -votes[value])
        fix = f"Add {' or '.join(f'dataset.{self.setting}={value}' for value in likeliest)}."
        cause = f"{found} can be read in two ways, and the other rows do not settle it."
        alone = np.where(ambiguous, np.nan, values)
        mixed = is_many(min(votes.values()), rows)
        if choice == TOO_CLOSE or (many and (choice is None or mixed)):
            return Parsed(alone, readable, ambiguity=FedprivError(cause, fix))
        if choice is None:
            return Parsed(alone, readable, [f"Warning: {cause} {fix}"])
        obvious = choice == self.default and votes[choice]
        guesses = [] if obvious else [f"{found} is read as by dataset.{self.setting}={choice}."]
        return Parsed(np.where(ambiguous, self.readings[choice], values), readable, guesses)
