"""What synthetic rows get right, and what they must not be used for. ε covers all of it."""

from collections.abc import Sequence

import numpy as np

from fedpriv.core.console import isolated
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.synthesis.quality import Quality, TableError
from fedpriv.jobs.synthesis.question import SynthesisQuestion
from fedpriv.queries.cells import NumberAxis
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.page import Section
from fedpriv.report.toolkit.table import ReportTable, TableColumn
from fedpriv.study.synthesis.frame import SyntheticRows

_MOST_UNFOLDED = 10  # tables
_MOST_NAMED = 8  # columns
_HOW_IT_IS_KNOWN = (
    "A cell's error is the difference between its synthetic and its real count, as a percentage of "
    "all rows. The limits come from noisy counts, and hold all together 19 times in 20. Most "
    "errors are well under their limit, as that has to allow for the noise."
)
_MISUSES = (
    "Do not draw conclusions about a person. No row stands for one, and a row that looks like "
    "somebody's does so by chance.",
    "Do not publish figures, intervals or p-values from these rows. Statistical programs take them "
    "for a sample, and leave out the noise. Ask the study for the table or the regression itself.",
    "Do not look for new relations among three or more columns, or within a small group. The rows "
    "have only those that the tables above imply, and weak ones are smaller than in truth.",
    "Do not study extremes. Rare values and the tails of numbers are mostly noise.",
)


def headline(question: SynthesisQuestion, quality: Quality) -> str:
    """Return a sentence on how close the rows are."""
    if not quality.judged:
        return "How close the synthetic rows are is not known."
    which = "any table of two columns" if len(question.columns) > 1 else "their column"
    which = "the tables that were to be kept" if question.keep else which
    if len(quality.judged) < len(question.judged):
        which = "the tables that were measured"
    worst = percent_limit(max(each.high for each in quality.judged))
    return f"In {which}, no synthetic count is further from the real one than {worst} of all rows."


def criterion(question: SynthesisQuestion, quality: Quality) -> str:
    """Return a sentence on the tolerance that was fixed beforehand, or "" if there is none."""
    if question.tolerance is None:
        return ""
    tolerance = f"the tolerance of {100 * question.tolerance:.3g}%, which was fixed beforehand"
    if quality.outcome == "undecided":
        return f"The noise leaves it open whether the rows meet {tolerance}."
    return f"The rows {'meet' if quality.outcome == 'met' else 'miss'} {tolerance}."


def sections(
    rows: SyntheticRows, schema: Schema, name: str, label: str, file: str
) -> list[Section]:
    """Call this within `style.styled`.

    Args:
        rows: Those that the sections are about.
        schema: The study's.
        name: What the names of the sections' tables and charts start with.
        label: What stands above the first one.
        file: Where the rows are, in words.
    """
    question, quality = rows.question, rows.quality
    worst = sorted(quality.judged, key=lambda each: -each.high)[:_MOST_UNFOLDED]
    title = "The tables that were to be kept" if question.keep else "The least certain tables"
    return [
        Section(
            headline(question, quality),
            f"{criterion(question, quality)} {_HOW_IT_IS_KNOWN}".strip(),
            facts=[("The rows", file), *_facts(rows, schema)],
            charts=_chart(f"{name}-pairs", question.columns, quality.tables),
            tables=[_table(f"{name}-judged", title, worst, note=f"{title}.")],
            folded=[_table(f"{name}-tables", "Every table that was measured", quality.tables)],
            anchor=f"finding-{name}",
            label=label,
        ),
        Section(
            "What the synthetic rows must not be used for",
            "They are for writing and testing code, teaching, and planning an analysis.",
            notes=_MISUSES,
        ),
    ]


def percent_limit(fraction: float) -> str:
    return f"{100 * numbers.rounded_up(fraction, 4):.2f}%"


def _facts(rows: SyntheticRows, schema: Schema) -> list[tuple[str, str]]:
    question, synthesis = rows.question, rows.synthesis
    fitted = f"{numbers.several(len(synthesis.measured), 'noisy table')} of one to three columns"
    if synthesis.paid_tables:
        fitted += f", and {numbers.several(synthesis.paid_tables, 'earlier table')} of the study"
    facts = [("Made from", f"{fitted}.")]
    if question.target:
        facts.append(("Made to predict", isolated(question.target)))
    coarse = [each for each in synthesis.generator.columns if each.size < each.cells.size]
    if banded := [
        f"{isolated(c.name)} ({c.size})" for c in coarse if isinstance(c.cells, NumberAxis)
    ]:
        within = "Within its band, a value has nothing to do with the row's other values."
        facts.append(("Numbers in bands", f"{_named(banded)}. {within}"))
    if grouped := [isolated(c.name) for c in coarse if not isinstance(c.cells, NumberAxis)]:
        alike = (
            "Their rarer labels share one cell, and so have the same relations to other columns."
        )
        facts.append(("Labels in groups", f"{_named(grouped)}. {alike}"))
    if question.never:
        ruled_out = numbers.several(len(question.never), "combination")
        facts.append(("Ruled out", f"{ruled_out} of values, which no row has."))
    if schema.weight:
        weights = "The rows mirror the weighted population, so all have the same weight."
        facts.append(("Weights", weights if question.weighted else "They were not used."))
    if schema.person:
        apart = (
            "Real people are protected with all their rows. Synthetic rows belong to nobody, so "
        )
        facts.append(("People", f"{apart}they cannot show how a person's rows are related."))
    if synthesis.absent:
        absent = _named(list(map(isolated, synthesis.absent)))
        facts.append(("Left out", f"The rows of {absent}, which did not answer."))
    return facts


def _named(words: list[str]) -> str:
    more = len(words) - _MOST_NAMED
    return numbers.listing(words[:_MOST_NAMED] + [f"{more} more"] * (more > 0))


def table_name(columns: Sequence[str]) -> str:
    return " × ".join(map(isolated, columns))


def _table(name: str, title: str, errors: Sequence[TableError], note: str = "") -> ReportTable:
    columns = (
        TableColumn("table", "Table"),
        TableColumn("cells", "Cells", numbers.count),
        TableColumn(
            "low", "The worst cell is off by at least", lambda low: f"{low // 1e-4 / 100:.2f}%"
        ),
        TableColumn("high", "and at most", percent_limit),
    )
    rows = [[table_name(each.columns), each.cells, each.low, each.high] for each in errors]
    return ReportTable(name, title, columns, rows, note)


def _chart(name: str, columns: Sequence[str], errors: Sequence[TableError]) -> list[style.Chart]:
    pairs = [each for each in errors if len(each.columns) == 2]
    if len(pairs) < _MOST_UNFOLDED:
        return []
    limits = np.full((len(columns), len(columns)), np.nan)
    for each in pairs:
        first, second = map(columns.index, each.columns)
        limits[second, first] = 100 * each.high
    height = 2.6 + 0.13 * len(columns)
    figure = style.new_figure(max(height + 2, 8.5), height)
    axes, names = figure.subplots(), [style.label(each[:24]) for each in columns]
    cells = axes.pcolormesh(
        limits[1:, :-1], cmap="Blues", vmin=0, edgecolors="white", linewidth=0.5
    )
    middles = np.arange(len(columns) - 1) + 0.5
    axes.set_xticks(middles, names[:-1], rotation=90)
    axes.set_yticks(middles, names[1:])
    axes.invert_yaxis()
    axes.grid(False)
    figure.colorbar(cells, label="Off by at most (% of all rows)", shrink=0.8)
    low, high = (percent_limit(end(each.high for each in pairs)) for end in (min, max))
    description = f"The limit for each pair of columns, from {low} to {high}. Paler is closer."
    return [style.Chart(name, "How close each pair of columns is", description, figure)]
