"""The section on a model's effects: its words, its tables, and a panel for each feature that
shows its effect at each value, against the average record."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullLocator

from fedpriv.core.console import isolated
from fedpriv.datasets.encoding import MISSING, OTHER
from fedpriv.models.explanation.labels import day
from fedpriv.models.explanation.result import Explanation, FeatureEffect
from fedpriv.report.effects.shown import MOST_OUTCOMES, Shown, Units
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.page import Section
from fedpriv.report.toolkit.style import COLOURS, GREY, MARKERS, Chart
from fedpriv.report.toolkit.table import ReportTable, TableColumn

TITLE = "What drives the predictions"

_IN_A_SECTION, _MOST_DRAWN = 4, 24  # features
_ACROSS, _MOST_MARKED = 3, 16


def section(found: Explanation | None, inferred: bool = False) -> Section:
    """Return the section. Call this within `style.styled`."""
    if found is None:
        return Section("")
    text = introduction(found)
    region = found.regions.column if found.regions else None  # a report names the regions anyway
    if inferred and any(each.kind == "category" and each.name != region for each in found.features):
        features = [each if each.name == region else _numbered(each) for each in found.features]
        found = found.replace(features=features)
        text += " Categories are numbered: an inferred schema may list a value that one person has."
    charts = []
    for number, feature in enumerate(found.features[:_IN_A_SECTION], 1):
        shown, title = Shown(found, feature), f"The effect of {isolated(feature.name)}"
        charts.append(Chart(f"effect_{number}", title, caption(shown), _figure_of([shown])))
    return Section(TITLE, text, charts=charts, tables=[importance_table(found)])


def overview(found: Explanation) -> Chart:
    features = [Shown(found, each) for each in found.features[:_MOST_DRAWN]]
    return Chart("effects", TITLE, caption(features[0]), _figure_of(features))


def introduction(found: Explanation) -> str:
    name, kind = f"“{isolated(found.outcomes[0])}”", Units.of(found).kind
    text = f"An effect is how far one value moves the predicted {name} from the average record's"
    if len(found.outcomes) > 1:
        text = (
            "An effect is how far one value moves the odds of an answer from the average "
            "record's, against the average answer: ×2 doubles them, and ×0.5 halves them."
        )
    elif kind == "odds":
        text = (
            f"An effect is how far one value moves the odds of {name} from the average record's: "
            "×2 doubles them, and ×0.5 halves them. A chance of 20% is odds of 1 to 4, and twice "
            "those odds are a chance of 33%."
        )
    else:
        text += ", in percent." if kind == "percent" else ", in that column's own units."
    text += f" {found.method}"
    if found.model != "additive":
        text += (
            f" Features also act in combination, which makes up {found.interactions:.0%} of the "
            "variation in the predictions and is not shown."
        )
    return (
        f"{text} Effects describe this model. They show no cause, and how sure they are is not "
        "known, so do not quote them as statistics of the population."
    )


def caption(shown: Shown) -> str:
    """Return the feature's largest contrast in a sentence, and what its figure leaves out."""
    feature, found = shown.feature, shown.found
    text = "Its common values hardly differ, or only one is common."
    if len(shown.bins) < 2:
        text = "Nearly all records have the same value, so there is none to compare it with."
    elif shown.extremes:
        outcome, highest, lowest = shown.extremes
        units, effects = Units.of(found), feature.effects[outcome]
        name = f"“{isolated(found.outcomes[outcome])}”"
        name += ", against the average answer," * (len(found.outcomes) > 1)
        subject = f"odds of {name} are" if units.kind == "odds" else f"{name} is"
        gap, than = units.gap(effects[highest], effects[lowest])
        text = (
            f"With all else equal, the predicted {subject} {gap} where {isolated(feature.name)} "
            f"is {shown.value(highest, True)} {than} where it is {shown.value(lowest, True)}."
        )
    listed = {at for at, label in enumerate(feature.labels) if label not in (OTHER, MISSING)}
    if feature.kind == "category" and (left_out := len(listed - set(shown.bins))):
        why = "rarer" if shown.knows_fractions else "weaker"
        text += f" Not drawn: {left_out:,} {why} {'value' if left_out == 1 else 'values'}."
    if len(found.outcomes) > MOST_OUTCOMES:
        text += f" Only the first {MOST_OUTCOMES} of {len(found.outcomes)} answers are drawn."
    return text


def importance_table(found: Explanation) -> ReportTable:
    units, several = Units.of(found), len(found.outcomes) > 1
    columns = (
        TableColumn("feature", "Feature"),
        TableColumn("importance", "Typical effect", units.spread),
        TableColumn("outcome", "Most on" if several else None),
        TableColumn("highest_at", "Highest at"),
        TableColumn("highest", "Effect", units.effect),
        TableColumn("lowest_at", "Lowest at"),
        TableColumn("lowest", "Effect", units.effect),
    )
    rows = [[each.name, each.importance, *_extremes(Shown(found, each))] for each in found.features]
    note = "The typical effect is the usual distance from the average, up or down."
    if any(Shown(found, each).knows_fractions for each in found.features):
        note += " Rare values are not named as highest or lowest."
    return ReportTable("importance", "Features, from the most important", columns, rows, note)


def effects_table(found: Explanation) -> ReportTable:
    keys, units = ("feature", "value", "share", "outcome", "effect", "unit"), Units.of(found)
    columns = [TableColumn(key, key) for key in (*keys, units.kind)]
    rows = [
        [
            *(each.name, each.labels[at], each.shares[at], outcome),
            *(effects[at], found.unit, units.size(effects[at])),
        ]
        for each in found.features
        for outcome, effects in zip(found.outcomes, each.effects, strict=True)
        for at in each.order
    ]
    return ReportTable("effects", "Effects", columns, rows)


def _extremes(shown: Shown) -> list[object]:
    if shown.extremes is None:
        return [None] * 5
    outcome, highest, lowest = shown.extremes
    effects = shown.feature.effects[outcome]
    top, bottom = ((shown.value(at), effects[at]) for at in (highest, lowest))
    return [shown.outcomes[outcome], *top, *bottom]


def _numbered(feature: FeatureEffect) -> FeatureEffect:
    if feature.kind != "category":
        return feature
    numbers = {at: number for number, at in enumerate(feature.order, 1)}
    labels = [
        label if label in (OTHER, MISSING) else f"value {numbers[at]}"
        for at, label in enumerate(feature.labels)
    ]
    return feature.replace(labels=labels)


def _figure_of(features: Sequence[Shown]) -> Figure:
    lines = [features[at : at + _ACROSS] for at in range(0, len(features), _ACROSS)]
    heights = [max(style.height_for(_row_names(each)) for each in line) for line in lines]
    figure = style.new_figure(style.PANEL[0] * len(lines[0]), sum(heights))
    grid = figure.add_gridspec(len(lines), len(lines[0]), height_ratios=heights)
    for position, shown in enumerate(features):
        axes = figure.add_subplot(grid[divmod(position, _ACROSS)])
        (_draw_categories if shown.feature.kind == "category" else _draw_number)(axes, shown)
        if len(features) > 1:
            axes.set_title(style.label(shown.feature.name), fontweight="bold")
    if len(features[0].outcomes) > 1:
        style.legend_below(figure, 3 * len(lines[0]))
    return figure


def _row_names(shown: Shown) -> list[str]:
    return [shown.value(at) for at in shown.bins if shown.feature.kind == "category"]


def _sizes(shown: Shown, outcome: int, bins: Sequence[int]) -> list[float]:
    return [Units.of(shown.found).size(shown.feature.effects[outcome][at]) for at in bins]


def _draw_categories(axes: Axes, shown: Shown) -> None:
    count, average = len(shown.outcomes), Units.of(shown.found).size(0)
    axes.axvline(average, color=GREY, linewidth=1)
    for k, outcome in enumerate(shown.outcomes):
        rows = np.arange(len(shown.bins)) + 0.6 * (k - (count - 1) / 2) / count
        sizes = _sizes(shown, k, shown.bins)
        axes.plot(sizes, rows, MARKERS[k], color=COLOURS[k], label=style.label(outcome))
    style.name_rows(axes, _row_names(shown))
    _effect_axis(axes, axes.xaxis, shown, most_ticks=5)


def _draw_number(axes: Axes, shown: Shown) -> None:
    """Draw a line through the bins, and a dotted level for a missing number."""
    feature = shown.feature
    ordered = [at for at in shown.bins if at < len(feature.ranges)]
    x = np.mean([feature.ranges[at] for at in ordered], axis=1)
    axes.axhline(Units.of(shown.found).size(0), color=GREY, linewidth=1)
    for k, outcome in enumerate(shown.outcomes):
        marker, sizes = MARKERS[k] if len(x) <= _MOST_MARKED else "", _sizes(shown, k, shown.bins)
        axes.plot(x, sizes[: len(x)], marker=marker, color=COLOURS[k], label=style.label(outcome))
        for level in sizes[len(x) :]:
            axes.axhline(level, color=COLOURS[k], linestyle=":", linewidth=1.2)
            if k == 0:
                where = axes.get_yaxis_transform()
                axes.text(0.99, level, "missing", ha="right", va="bottom", transform=where)
    if feature.log:
        axes.set_xscale("symlog", linthresh=10)
    if feature.kind == "date":  # matplotlib's own dates fail near the calendar's ends
        ticks = np.unique(np.linspace(x[0], x[-1], 4).round())
        axes.set_xticks(ticks, [day(each) for each in ticks])
    else:
        axes.xaxis.set_major_formatter(lambda value, _: numbers.short(value))
        if not feature.log:
            whole = all(end.is_integer() for pair in feature.ranges for end in pair)
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
    axes.set_xlabel(style.label(feature.name, 50))
    _effect_axis(axes, axes.yaxis, shown, most_ticks=7)


def _effect_axis(axes: Axes, axis: Axis, shown: Shown, most_ticks: int) -> None:
    units = Units.of(shown.found)
    ticks = MaxNLocator(most_ticks, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3)
    if units.kind == "odds":  # twice the odds then lies as far out as half of them
        (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("log")
        axes.autoscale_view()
        low, high = axis.get_view_interval()
        axis.set_major_locator(ticks if high < 6 * low else _round_factors(low, high, most_ticks))
    else:
        axis.set_major_locator(ticks)
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: units.tick(value))
    of = "Odds" if units.kind == "odds" else "Prediction"
    axis.set_label_text(f"{of} against average")


def _round_factors(low: float, high: float, most: int) -> FixedLocator:
    """Return the densest of 1, 2, 5, or 1, 3, or powers of ten, that leaves room for its labels."""
    for subs in ((1, 2, 5), (1, 3), (1,)):
        found = LogLocator(subs=subs, numticks=99).tick_values(low, high)
        if len(within := [each for each in found if low <= each <= high]) <= most + 1:
            break
    return FixedLocator(within, nbins=most)
