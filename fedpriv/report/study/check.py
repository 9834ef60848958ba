"""A check of the regions' data in words: on the terminal, as a frame, and in a release."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from fedpriv.core.console import isolated, say, sentence, show_table
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.check.counts import FEWEST_TO_COMPARE
from fedpriv.jobs.check.question import Checked, CheckQuestion, Difference, Fault
from fedpriv.report.study.parts import Part
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.page import Section
from fedpriv.report.toolkit.table import ReportTable, TableColumn

_MOST_NAMED = 8
_SHOWN_FOR_A_REGION, _MOST_SHOWN = 2, 40  # of the differences, on the terminal
_CAUSES = {
    "empty": ("It looks empty.", "rows"),
    "unit": ("It looks to be in another unit.", "values"),
    "codes": ("Its labels look swapped or recoded.", "values"),
}
_DIFFERENCES = "Where regions differ, with no sign of a fault"
_INTERVALS = "The intervals allow for noise and sampling. 19 times in 20, all are right together."
_MECHANISM = (
    "The check of the regions' data reads tables of counts with Gaussian noise, in stages. Each "
    "stage's cells are chosen from the noisy counts before it."
)


def print_check(found: Checked) -> None:
    say(sentence(_headline(found)))
    for fault in found.faults:
        say(sentence(f"  {isolated(fault.region)}, {isolated(fault.column)}: {_evidence(fault)}"))
    seen, widest = Counter[str](), []
    for each in found.differences:
        seen[each.region] += 1
        widest += [each] * (seen[each.region] <= _SHOWN_FOR_A_REGION)
    if widest:
        say(f"\n{_DIFFERENCES}:")
        columns, cells = _differences_table(widest[:_MOST_SHOWN], "").shown()
        rows = [[f"{a} ({b})" if b else a for a, b in row] for row in cells]
        show_table([column.heading or "" for column in columns], rows, labels=3)
        more = len(found.differences) - len(rows)
        say(_INTERVALS + f" {more:,} more are not shown." * bool(more))
    say("\n" + sentence("\n".join(_limits(found))))


def frame(found: Checked) -> pd.DataFrame:
    """Return a row for each fault, and then one for each difference."""
    rows: list[tuple[str, ...]]
    rows = [(each.region, each.column, each.kind, _evidence(each)) for each in found.faults]
    rows += [(each.region, each.column, "difference", _gap(each)) for each in found.differences]
    table = pd.DataFrame(rows, columns=["region", "column", "kind", "finding"])
    table.attrs = {
        "rows": found.rows,
        "absent": list(found.absent),
        "too_small": found.too_small,
        "blind_to_swaps": list(found.blind_to_swaps),
    }
    return table


def part(question: CheckQuestion, found: Checked, schema: Schema, number: int) -> Part:
    facts = [(f"{isolated(f.region)}, {isolated(f.column)}", _evidence(f)) for f in found.faults]
    table = _differences_table(found.differences, f"check-{number}")
    section = Section(
        _headline(found),
        "Each region's noisy counts were compared with the other regions'.",
        facts=facts,
        notes=_limits(found),
        folded=[table] if table.rows else [],
        anchor=f"finding-check-{number}",
        label=f"Check {number}: The regions' data",
    )
    return Part([section], _MECHANISM)


def _headline(found: Checked) -> str:
    if not (accused := list(dict.fromkeys(fault.region for fault in found.faults))):
        judged = len(found.rows) - len(found.too_small)
        if not judged:
            return "No region is large enough to be judged at this ε."
        return f"No fault was found in the data of {numbers.several(judged, 'region')}."
    return f"The data of {_named(accused, 'region')} looks wrong."


def _evidence(fault: Fault) -> str:
    own, usual = _percent(fault.share), _percent(fault.usual)
    if fault.kind == "swapped":
        first, second, other = *map(_quoted, fault.cells), isolated(fault.other_column or "")
        return (
            f"{first} and {second} look swapped"
            + f", unless the labels of {other} are" * fault.or_the_other
            + f". They go with {other} the other way round: a gap of {100 * fault.usual:.0f} "
            f"points in a typical region is {100 * fault.share:.0f} here."
        )
    cause, of_what = _CAUSES[fault.kind]
    cells = " or ".join(map(_quoted, fault.cells))
    return f"{cause} {own} of its {of_what} are {cells}, against {usual} in a typical region."


def _gap(each: Difference) -> str:
    low, high = map(_percent, each.share.ends)
    return (
        f"{_percent(each.share.value)} of its rows ({low} to {high}) have {_quoted(each.cell)}, "
        f"against {_percent(each.rest)} of the other regions'."
    )


def _differences_table(differences: Sequence[Difference], name: str) -> ReportTable:
    columns = (
        TableColumn("region", "Region"),
        TableColumn("column", "Column"),
        TableColumn("value", "Value"),
        TableColumn("share", "Share of its rows", _percent),
        TableColumn("share_elsewhere", "Elsewhere", _percent),
    )
    rows = [
        [*map(isolated, (each.region, each.column, each.cell)), each.share, each.rest]
        for each in differences
    ]
    return ReportTable(name, _DIFFERENCES, columns, rows, _INTERVALS)


def _limits(found: Checked) -> list[str]:
    """Return what the check could not have seen. Finding nothing there proves nothing."""
    least = float(f"{found.fewest_rows:.2g}")
    notes = [f"At this ε, the check can judge a region of about {least:,.0f} rows or more."]
    if found.too_small:
        notes[0] += f" It may miss a fault in {_named(found.too_small, 'smaller region')}."
    if len(found.rows) < FEWEST_TO_COMPARE:
        notes.append(
            "Of two regions that disagree, either may be wrong: it names only empty columns."
        )
    elif found.blind_to_swaps:
        notes.append(
            f"It may miss swapped labels in {_named(found.blind_to_swaps, 'column')}. A swap "
            "shows in how the labels go with another column, and these go with none clearly enough."
        )
    if found.absent:
        notes.append(f"It had no answer from {_named(found.absent, 'region')}.")
    return notes


def _named(names: Sequence[str], noun: str) -> str:
    if len(names) > _MOST_NAMED:
        return numbers.several(len(names), noun)
    return numbers.listing(list(map(isolated, names)))


def _quoted(label: str) -> str:
    return f"“{isolated(label)}”"


def _percent(share: float) -> str:
    return f"{share:.0%}"
