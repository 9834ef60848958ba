"""What a user asks of synthetic rows, checked against public facts and written in one way."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from numbers import Real

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import Frozen
from fedpriv.datasets.columns import all_features
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.wording import listed
from fedpriv.jobs.synthesis.rules import Rule, column_of, read_rules
from fedpriv.jobs.tables.filters import Where, spelled

MOST_COLUMNS = 60
MOST_KEPT, MOST_COLUMNS_KEPT_TOGETHER = 30, 3


class SynthesisQuestion(Frozen):
    """Columns are named as the schema spells them, and stand in its order."""

    columns: tuple[str, ...]
    region_column: str | None = None  # which of `columns` is the region, if one is
    target: str | None = None  # the column that models of the rows will predict
    keep: tuple[tuple[str, ...], ...] = ()  # the tables that matter most
    never: tuple[Rule, ...] = ()
    # The criterion: no cell of a kept table, or else of any pair of columns, may be off by more
    # than this fraction of all rows.
    tolerance: float | None = None
    weighted: bool = False

    @property
    def by_region(self) -> bool:
        return self.region_column is not None

    @property
    def judged(self) -> tuple[tuple[str, ...], ...]:
        """The tables that the rows are judged by."""
        return self.keep or tuple(combinations(self.columns, min(len(self.columns), 2)))

    @property
    def words(self) -> str:
        aim = f", to predict {self.target}" if self.target else ""
        return f"Synthetic rows of {listed(self.columns, 4)}{aim}"


def synthesis_question(
    schema: Schema,
    region_column: str | None,
    columns: str | Iterable[str] | None = None,
    *,
    target: str | None = None,
    keep: Sequence[Sequence[str]] = (),
    never: Sequence[Where] = (),
    tolerance: float | None = None,
    weighted: bool = True,
) -> SynthesisQuestion:
    """Return the question, or raise a FedprivError that says what is wrong with it.

    `Study.synthesize` describes the arguments.
    """
    every = [*filter(None, [region_column]), *(each.name for each in all_features(schema))]

    def in_order(names: Iterable[object]) -> tuple[str, ...]:
        found = {spelled(schema, name, region_column) for name in names}
        return tuple(sorted(found, key=every.index))

    if isinstance(columns, str) or not isinstance(columns, Iterable | None):
        columns = [columns]
    chosen = in_order(every if columns is None else columns)
    if not 0 < len(chosen) <= MOST_COLUMNS:
        raise FedprivError(
            f"Synthetic rows have from 1 to {MOST_COLUMNS} columns, not {len(chosen):,}.",
            "Name the columns that you need. The fewer they are, the better the rows.",
        )
    kept = sorted({in_order(table) for table in _as_tables(keep)})
    target = None if target is None else spelled(schema, target, region_column)
    for name in (*filter(None, [target]), *(name for table in kept for name in table)):
        if name not in chosen:
            raise FedprivError(f"{name} is not among the rows' columns.", "Add it to them.")
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < 1):
        raise FedprivError(
            f"The tolerance cannot be {tolerance!r}.",
            "Give a fraction of all rows between 0 and 1, such as 0.01.",
        )
    rules = read_rules(schema, never, region_column)
    return SynthesisQuestion(
        columns=chosen,
        region_column=region_column if region_column in chosen else None,
        target=target,
        keep=tuple(kept),
        never=tuple(r for r in rules if all(column_of(c, region_column) in chosen for c in r)),
        tolerance=tolerance,
        weighted=bool(weighted and schema.weight),
    )


def is_plain(question: SynthesisQuestion, schema: Schema, region_column: str | None) -> bool:
    """Whether it is the question that is asked without any option."""
    has_all = len(question.columns) == len(all_features(schema)) + bool(region_column)
    return has_all and question == synthesis_question(schema, region_column)


def _as_tables(keep: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    is_list = isinstance(keep, list | tuple) and len(keep) <= MOST_KEPT
    if is_list and all(
        isinstance(table, list | tuple) and 0 < len(table) <= MOST_COLUMNS_KEPT_TOGETHER
        for table in keep
    ):
        return keep
    raise FedprivError(
        f"Up to {MOST_KEPT} tables can be kept, each a list of 1 to {MOST_COLUMNS_KEPT_TOGETHER} "
        "columns.",
        'Write them as in [["gender", "grade", "age"], ["gender", "salary"]].',
    )
