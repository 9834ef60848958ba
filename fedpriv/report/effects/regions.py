"""The section on how a model's regions differ: each one's level, and its effect in the model."""

from collections.abc import Callable
from dataclasses import replace

from fedpriv.core.console import isolated
from fedpriv.core.result import Estimate
from fedpriv.models.explanation.result import Explanation, RegionLevels
from fedpriv.report.effects.shown import MOST_OUTCOMES, Units
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.page import Section
from fedpriv.report.toolkit.style import COLOURS, GREY, MARKERS, Chart
from fedpriv.report.toolkit.table import ReportTable, TableColumn

_TITLE = "How the regions differ"
_MOST_DRAWN, _MOST_UNFOLDED = 30, 12


def section(found: Explanation | None) -> Section:
    """Return the section. Call this within `style.styled`."""
    if found is None or (regions := found.regions) is None:
        return Section("")
    text = (
        f"The model reads each record's region from “{isolated(regions.column)}”. A record whose "
        "region is missing or new gets the national model, which is that of an average region."
    )
    drawn = Section(_TITLE, text, charts=_charts(found, regions))
    table = regions_table(found, regions)
    if len(table.rows) > _MOST_UNFOLDED:
        return replace(drawn, folded=[table])
    return replace(drawn, tables=[table])


def regions_table(found: Explanation, regions: RegionLevels) -> ReportTable:
    feature = next(each for each in found.features if each.name == regions.column)
    columns = (
        TableColumn("region", "Region"),
        TableColumn("outcome", "Answer" if len(found.outcomes) > 1 else None),
        TableColumn("level", regions.measure.capitalize(), _shown(regions), "lost in the noise"),
        TableColumn("effect", "Effect, all else equal", Units.of(found).effect),
    )
    rows = [
        [name, outcome, levels[at], effects[at]]
        for at, name in enumerate(regions.names)
        for outcome, levels, effects in zip(
            found.outcomes, regions.levels, feature.effects, strict=True
        )
    ]
    note = (
        f"The {regions.measure} is of the region's records that were trained on, with a 95% "
        "interval for the noise. The effect is how far the model moves a like record in that "
        "region. It is shrunk towards the whole, the more so for a small region. Its error is not "
        "known, so do not quote it as a statistic."
    )
    return ReportTable(
        "region_levels", f"{_subject(found, regions)}, by region", columns, rows, note
    )


def _subject(found: Explanation, regions: RegionLevels) -> str:
    outcome = "each answer" if len(found.outcomes) > 1 else f"“{isolated(found.outcomes[0])}”"
    return f"The {regions.measure} of {outcome}"


def _shown(regions: RegionLevels) -> Callable[[float], str]:
    return numbers.percent if regions.measure == "share" else numbers.measure


def _charts(found: Explanation, regions: RegionLevels) -> list[Chart]:
    """Return a figure of the regions in the order of their levels, unless all are lost."""
    first = {at: level for at, level in enumerate(regions.levels[0]) if level}
    if not first:
        return []
    precise = sorted(first, key=lambda at: first[at].ends[1] - first[at].ends[0])[:_MOST_DRAWN]
    order = sorted(precise, key=lambda at: -first[at].value)
    names, outcomes = [regions.names[at] for at in order], found.outcomes[:MOST_OUTCOMES]
    figure, axes = style.new_panel(style.height_for(names))
    for k, outcome in enumerate(outcomes):
        levels: list[Estimate] = [regions.levels[k][at] or first[at] for at in order]
        shift = 0.6 * (k - (len(outcomes) - 1) / 2) / len(outcomes)
        ys, colour = [row + shift for row in range(len(order))], COLOURS[k]
        values, label = [each.value for each in levels], style.label(outcome)
        axes.plot(values, ys, MARKERS[k], color=colour, label=label)
        axes.hlines(ys, *zip(*(each.ends for each in levels), strict=True), color=colour, lw=1)
        if national := regions.national[k]:
            axes.axvline(national.value, color=colour if len(outcomes) > 1 else GREY, ls=":", lw=1)
    style.name_rows(axes, names)
    style.plain_ticks(axes.xaxis, percent=regions.measure == "share")
    if len(outcomes) > 1:
        style.legend_below(figure, 3)
    text = "Bars are 95% intervals for the noise. A dotted line is all these regions together."
    if left_out := len(regions.names) - len(order):
        text += f" Not drawn: {numbers.several(left_out, 'region')} with the most noise."
    return [Chart("region_levels", f"{_subject(found, regions)} in each region", text, figure)]
