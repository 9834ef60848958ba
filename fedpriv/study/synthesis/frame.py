"""Drawing synthetic rows, and writing their values as the study's own table has them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd

from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.rows import Columns
from fedpriv.datasets.columns import find_feature
from fedpriv.datasets.encoding import MISSING, OTHER
from fedpriv.datasets.formats.writers import Sheet
from fedpriv.datasets.schema import Category, Date, Schema, fold
from fedpriv.datasets.writing import Writing, implied_values
from fedpriv.jobs.synthesis.columns import Values
from fedpriv.jobs.synthesis.quality import Quality, quality_of
from fedpriv.jobs.synthesis.question import SynthesisQuestion
from fedpriv.jobs.synthesis.result import Synthesis
from fedpriv.queries.cells import category_labels
from fedpriv.study import rows as kept_rows
from fedpriv.study.folder import StudyFolder

TITLE = "Synthetic rows"
NOTE = "These rows were made by fedpriv under differential privacy. None is a real record."
MOST_VALUES = 100_000_000  # rows times columns, in one draw
_EXACT = 2**53  # a float holds every whole number up to this


@dataclass(frozen=True)
class Draw:
    """Which rows to draw from a generator. It costs nothing."""

    rows: int | None = None  # by default about as many as the real ones
    seed: int = 0
    most_values: int = MOST_VALUES

    def require_possible(self, columns: int) -> None:
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise FedprivError(f"The seed cannot be {self.seed!r}.", "Give a whole number from 0.")
        most = self.most_values // columns
        if self.rows is not None and not (
            isinstance(self.rows, Integral) and 0 < self.rows <= most
        ):
            raise FedprivError(
                f"The number of rows cannot be {self.rows!r}.",
                f"Give a whole number from 1 to {most:,}. For more, draw again with another seed.",
            )


@dataclass(frozen=True)
class SyntheticRows:
    question: SynthesisQuestion
    synthesis: Synthesis
    values: Columns
    frame: pd.DataFrame  # labels are pandas' categories, unless all are numbers or truth values

    @cached_property
    def quality(self) -> Quality:
        return quality_of(self.question, self.synthesis, self.values)

    def sheet(self, codes: Mapping[str, Mapping[str, str]] | None = None) -> Sheet:
        """Return the rows for a file. A last column says what they are, wherever they go."""
        name, taken = "synthetic", set(map(fold, self.frame.columns))
        while name in taken:
            name += "_row"
        mark = pd.Categorical.from_codes(np.zeros(len(self.frame), np.int8), pd.Index(["yes"]))
        return Sheet(self.frame.assign(**{name: mark}), TITLE, NOTE, codes or {})

    def plain_frame(self) -> pd.DataFrame:
        """Return the rows as pandas would read them from a file."""
        frame = self.frame.astype(dict.fromkeys(self.frame.select_dtypes("category"), "str"))
        frame.attrs = {"title": TITLE, "notes": [NOTE], "synthetic": True}
        if self.question.tolerance is not None:
            frame.attrs["tolerance"] = self.quality.outcome
        return frame


def drawn(
    question: SynthesisQuestion, synthesis: Synthesis, schema: Schema, draw: Draw
) -> SyntheticRows:
    count = draw.rows or min(synthesis.rows, draw.most_values // len(question.columns))
    if not draw.rows and count < synthesis.rows:
        notify(f"One draw has at most {count:,} rows. For more, draw again with another seed.")
    values = synthesis.generator.draw(int(count), int(draw.seed))
    columns = {
        name: _labelled(values.region, values.regions)
        if name == question.region_column
        else _own_terms(values.values[name], schema, name)
        for name in question.columns
    }
    if schema.weight and question.weighted:
        each = float(f"{synthesis.total * schema.weight.max / count:.6g}")
        columns[schema.weight.column] = pd.Series(np.full(count, each))
    return SyntheticRows(question, synthesis, values, pd.DataFrame(columns, copy=False))


def public_codes(study: StudyFolder) -> dict[str, dict[str, str]]:
    """Return by column each code's label in the study's SPSS or Stata file, if that is public."""
    if study.kit or study.declared.dataset.codebook != "public":
        return {}
    writing = kept_rows.load(study).writing or Writing()
    public = writing.public(study.schema, study.declared.dataset)
    return {name: written.labels for name, written in public.columns.items()}


def _own_terms(values: Values, schema: Schema, name: str) -> "pd.Series":
    feature = find_feature(schema, name)
    if isinstance(feature, Category):
        return _labelled(values, category_labels(feature))
    if isinstance(feature, Date):
        return pd.Series(values.astype("datetime64[D]").astype("datetime64[s]"))
    numbers = pd.Series(values, copy=False)
    is_whole = feature.whole and (np.nan_to_num(values) % 1 == 0).all()
    if is_whole and max(abs(feature.min), abs(feature.max)) < _EXACT:
        return numbers.astype("Int64" if numbers.hasnans else "int64")
    return numbers


def _labelled(positions: Values, labels: tuple[str, ...]) -> "pd.Series":
    column = pd.Series(pd.Categorical.from_codes(positions, pd.Index(labels, dtype="str")))
    spare = [MISSING] if (column == OTHER).any() else [MISSING, OTHER]
    column = column.cat.remove_categories([each for each in spare if each in labels])
    typed = implied_values(tuple(column.cat.categories))
    if not typed or isinstance(typed[0], str):
        return column
    plain = pd.Series(pd.array(typed).take(column.cat.codes.to_numpy(), allow_fill=True))
    return plain if plain.hasnans else plain.astype(type(typed[0]))
