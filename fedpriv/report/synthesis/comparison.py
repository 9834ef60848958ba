"""The internal page that shows synthetic rows beside the real ones."""

import statistics

from fedpriv.core.console import isolated
from fedpriv.report.synthesis.quality import table_name
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.page import Card, Page, Section, Verdict
from fedpriv.report.toolkit.table import ReportTable, TableColumn
from fedpriv.study.synthesis.comparison import Comparison

_MOST_UNFOLDED = 10
_KINDS = {1: "Single columns", 2: "Pairs of columns", 3: "The triples that were measured"}
_INTERNAL = (
    "This page reads the real rows without noise, so ε does not cover it. Do not pass it on."
)


def comparison_page(found: Comparison) -> Page:
    cards = []
    for count, title in _KINDS.items():
        if own := [each.misplaced for each in found.tables if len(each.columns) == count]:
            text = f"of the rows are misplaced on average, and {_percent(max(own))} at worst."
            cards.append(Card(title, _percent(statistics.mean(own)), text))
    remarks = [
        "Choosing what to publish by this page tells a little about the real rows too. For a "
        "choice that ε covers, fix a tolerance when you ask."
    ]
    return Page(
        "Synthetic rows beside the real ones",
        f"Internal. The real rows are {found.real_rows:,}.",
        Verdict("warning", _INTERNAL, remarks, cards, ()),
        [_tables(found), _numbers(found)],
        footer=_INTERNAL,
    )


def _percent(fraction: float) -> str:
    return f"{fraction:.2%}"


def _tables(found: Comparison) -> Section:
    columns = (
        TableColumn("table", "Table"),
        TableColumn("misplaced", "Misplaced", _percent),
        TableColumn("largest", "The worst cell is off by", _percent),
    )
    worst_first = sorted(found.tables, key=lambda each: -each.misplaced)
    rows = [[table_name(each.columns), each.misplaced, each.largest] for each in worst_first]
    return Section(
        "Tables",
        "“Misplaced” is the part of the synthetic rows that would have to move to another cell for "
        "the table to be the real one. Numbers are in the generator's bands.",
        tables=[ReportTable("worst", "The furthest off", columns, rows[:_MOST_UNFOLDED])],
        folded=[ReportTable("all", "All tables", columns, rows)] * (len(rows) > _MOST_UNFOLDED),
    )


def _numbers(found: Comparison) -> Section:
    columns = [TableColumn("column", "Column"), TableColumn("rows", "Rows")] + [
        TableColumn("", heading, numbers.general)
        for heading in ("Mean", "Standard deviation", "Median")
    ]
    rows = [
        [isolated(name), whose, each.mean, each.deviation, each.median]
        for name, both in found.numbers.items()
        for whose, each in zip(("Real", "Synthetic"), both, strict=True)
    ]
    table = ReportTable("numbers", "Within the schema's ranges", columns, rows)
    return Section("Numbers", tables=[table] * bool(rows))
