"""The `offices` experiment's figure and table."""

from fedpriv.core.result import Estimate
from fedpriv.experiments.offices import Way, accuracies
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.style import COLOURS, GREY, MARKERS, Chart
from fedpriv.report.toolkit.table import ReportTable, TableColumn
from fedpriv.runs.sweeps.sweep import Sweep

_WAYS: dict[Way, tuple[str, str, str]] = {
    "pooled": ("Pooled, no noise", GREY, ":"),
    "shared": ("Shared noise", COLOURS[0], "-"),
    "local": ("Local noise", COLOURS[1], "-"),
    "alone": ("Alone, no noise", COLOURS[2], "--"),
}


def charts(sweep: Sweep) -> list[Chart]:
    found = accuracies(sweep)
    if len(counts := _counts(found)) < 2:
        return []
    figure, axes = style.new_panel()
    for at, (way, (name, colour, dashes)) in enumerate(_WAYS.items()):
        if line := found[way]:
            aside = [offices * 1.04 ** (at - 1.5) for offices in line]  # so no bar hides another
            look = {"color": colour, "linestyle": dashes, "marker": MARKERS[at], "label": name}
            style.estimates(axes, aside, list(line.values()), **look)
    axes.set(xscale="log", xlabel="Offices that hold the rows", ylabel="Accuracy on held-out rows")
    style.plain_ticks(axes.xaxis)
    axes.set_xticks(counts)
    style.legend_below(figure, 2)
    last = [
        f"{name.lower()}, {numbers.score(found[way][counts[-1]].value)}"
        for way, (name, *_) in _WAYS.items()
        if counts[-1] in found[way]
    ]
    text = f"With {counts[-1]} offices: {'; '.join(last)}. Bars are 95% intervals over the seeds."
    return [Chart("offices", "The same rows, over more offices", text, figure)]


def tables(sweep: Sweep) -> list[ReportTable]:
    found = accuracies(sweep)
    columns = [TableColumn("offices", "Offices", numbers.count)]
    columns += [TableColumn(way, name, numbers.score) for way, (name, *_) in _WAYS.items()]
    rows = [[offices, *(found[way].get(offices) for way in _WAYS)] for offices in _counts(found)]
    note = "Accuracy on held-out rows."
    if 1 in _counts(found):
        note += " One office adds all the noise, as a trusted curator would."
    return [ReportTable("offices", "Sharing the noise", columns, rows, note, dense=True)]


def remarks(sweep: Sweep) -> list[str]:
    found = accuracies(sweep)
    most = max(_counts(found), default=1)
    right = {
        way: numbers.in_hundred(line[most].value) for way, line in found.items() if most in line
    }
    if most == 1 or not {"shared", "local"} <= set(right):
        return []
    text = (
        f"{most} offices get {right['shared']} of 100 right if they share the noise, and "
        f"{right['local']} if each adds all of it."
    )
    if {"alone", "pooled"} <= set(right):
        text += f" With no noise they get {right['alone']} alone, and {right['pooled']} pooled."
    return [text]


def _counts(found: dict[Way, dict[int, Estimate]]) -> list[int]:
    return sorted({offices for line in found.values() for offices in line})
