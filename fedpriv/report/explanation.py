"""What drives a model, as tables and figures. They show the model and its noisy counts alone."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from fedpriv.core.console import isolated
from fedpriv.core.result import Estimate
from fedpriv.models.explanation.result import Explanation, FeatureEffect
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.page import Section
from fedpriv.report.toolkit.style import COLOURS, GREY, MARKERS, Chart
from fedpriv.report.toolkit.table import ReportTable, TableColumn

TITLE = "What drives the predictions"

_IN_A_SECTION, _MOST_DRAWN = 4, 24  # features
_MOST_CATEGORIES, _MOST_OUTCOMES = 12, 5
_RARE = 0.002  # a share of the rows, below which a bin is neither drawn nor named as an extreme


def section(found: Explanation | None, inferred: bool = False) -> Section:
    """Return the section. Call this within `style.styled`."""
    if found is None:
        return Section("")
    text = introduction(found)
    if inferred and any(each.kind == "category" for each in found.features):
        found = found.replace(features=[_numbered(each) for each in found.features])
        text += " Categories are numbered: an inferred schema may list a value that one person has."
    charts = [_chart(found, [each], f"effect_{n}") for n, each in _leading(found)]
    return Section(TITLE, text, charts=charts, tables=[importance_table(found)])


def _numbered(feature: FeatureEffect) -> FeatureEffect:
    labels = [f"value {n}" for n, _ in enumerate(feature.labels, 1)]
    return feature.replace(labels=labels) if feature.kind == "category" else feature


def introduction(found: Explanation) -> str:
    of = f"“{isolated(found.outcomes[0])}”" if len(found.outcomes) == 1 else "each class"
    text = f"An effect is how far a value moves the {found.unit} of {of}, against the average. "
    text += found.method
    if found.model != "additive":
        text += f" Interactions, which single effects miss, are {found.interactions:.0%} of it."
    return f"{text} It describes the model, and shows no cause."


def importance_table(found: Explanation) -> ReportTable:
    columns = (
        TableColumn("feature", "Feature"),
        TableColumn("importance", "Importance", numbers.score),
        TableColumn("highest_at", "Highest at"),
        TableColumn("highest", "Effect", _figure),
        TableColumn("lowest_at", "Lowest at"),
        TableColumn("lowest", "Effect", _figure),
    )
    rows = [[each.name, each.importance, *_extremes(found, each)] for each in found.features]
    note = "Importance is the effect's standard deviation, less what the noise explains."
    return ReportTable("importance", "Features, from the most important", columns, rows, note)


def effects_table(found: Explanation) -> ReportTable:
    keys = ("feature", "value", "share", "outcome", "effect")
    rows = [
        [each.name, label, each.shares[at], outcome, _effect(each, k, at)]
        for each in found.features
        for k, outcome in enumerate(found.outcomes)
        for at, label in enumerate(each.labels)
    ]
    return ReportTable("effects", "Effects", [TableColumn(key, key) for key in keys], rows)


def overview(found: Explanation) -> Chart:
    return _chart(found, found.features[:_MOST_DRAWN], "effects")


def _leading(found: Explanation) -> list[tuple[int, FeatureEffect]]:
    return list(enumerate(found.features[:_IN_A_SECTION], 1))


def _figure(effect: float) -> str:
    return f"{effect:z.2f}" if abs(effect) < 100 else f"{effect:,.0f}"


def _effect(feature: FeatureEffect, outcome: int, at: int) -> Estimate:
    value = feature.effects[outcome][at]
    if feature.margins is None:
        return Estimate(value)
    return Estimate(
        value, value - feature.margins[outcome][at], value + feature.margins[outcome][at]
    )


def _common(feature: FeatureEffect) -> list[int]:
    least = min(_RARE, max(feature.shares))
    return [at for at, share in enumerate(feature.shares) if share >= least]


def _extremes(found: Explanation, feature: FeatureEffect) -> list[object]:
    cells = [(k, at) for k in range(len(found.outcomes)) for at in _common(feature)]
    row: list[object] = []
    for end, side in ((max, 0), (min, 1)):  # by the band's near end, so that noise does not win
        k, at = end((_effect(feature, *cell).ends[side], cell) for cell in cells)[1]
        of = f" (for {found.outcomes[k]})" if len(found.outcomes) > 1 else ""
        row += [feature.labels[at] + of, _effect(feature, k, at)]
    return row


def _chart(found: Explanation, features: Sequence[FeatureEffect], name: str) -> Chart:
    across = min(len(features), 3)
    down = math.ceil(len(features) / across)
    figure = style.new_figure(style.PANEL[0] * across, style.PANEL[1] * down)
    for position, feature in enumerate(features, 1):
        axes = figure.add_subplot(down, across, position)
        (_draw_categories if feature.kind == "category" else _draw_number)(axes, found, feature)
        if len(features) > 1:
            axes.set_title(style.label(feature.name, 40), fontweight="bold")
    if len(found.outcomes) > 1:
        style.legend_below(figure, 3 * across)
    highest, up, lowest, down_by = _extremes(found, features[0])
    assert isinstance(up, Estimate) and isinstance(down_by, Estimate)
    text = f"From {_figure(down_by.value)} at {lowest} to {_figure(up.value)} at {highest}."
    if features[0].kind == "category" and len(features[0].labels) > _MOST_CATEGORIES:
        text += f" Only the {_MOST_CATEGORIES} commonest values are drawn."
    if len(found.outcomes) > _MOST_OUTCOMES:
        text += f" Only the first {_MOST_OUTCOMES} classes are drawn."
    return Chart(name, f"The effect of {isolated(features[0].name)}", text, figure)


def _draw_categories(axes: Axes, found: Explanation, feature: FeatureEffect) -> None:
    shown = sorted(_common(feature), key=lambda at: -feature.shares[at])[:_MOST_CATEGORIES]
    shown, outcomes = sorted(shown), found.outcomes[:_MOST_OUTCOMES]
    axes.axvline(0, color=GREY, linewidth=1)
    for k, outcome in enumerate(outcomes):
        rows = np.arange(len(shown)) + 0.6 * (k - (len(outcomes) - 1) / 2) / len(outcomes)
        effects = [_effect(feature, k, at) for at in shown]
        axes.hlines(rows, *zip(*(each.ends for each in effects), strict=True), color=COLOURS[k])
        values = [each.value for each in effects]
        axes.plot(values, rows, MARKERS[k], color=COLOURS[k], label=style.label(outcome))
    style.name_rows(axes, [feature.labels[at] for at in shown])
    axes.set_xlabel(f"Effect on the {found.unit}")


def _draw_number(axes: Axes, found: Explanation, feature: FeatureEffect) -> None:
    """Draw the bins between the outermost rows. "Missing" is a dotted level."""
    ordered = len(feature.ranges)
    below = np.cumsum(feature.shares[:ordered]) / max(sum(feature.shares[:ordered]), 1e-12)
    first, last = np.searchsorted(below, [_RARE, 1 - _RARE]).clip(0, ordered - 1)
    shown = range(first, last + 1)
    x = np.mean([feature.ranges[at] for at in shown], axis=1)
    places = np.round(x).astype("datetime64[D]") if feature.kind == "date" else x
    axes.axhline(0, color=GREY, linewidth=1)
    for k, outcome in enumerate(found.outcomes[:_MOST_OUTCOMES]):
        effects = [_effect(feature, k, at) for at in shown]
        low, high = zip(*(each.ends for each in effects), strict=True)
        axes.fill_between(places, low, high, color=COLOURS[k], alpha=0.2, linewidth=0)
        marker, values = MARKERS[k] if len(x) <= 16 else "", [each.value for each in effects]
        axes.plot(places, values, marker=marker, color=COLOURS[k], label=style.label(outcome))
        if len(feature.labels) > ordered and feature.shares[-1] >= _RARE:
            level = feature.effects[k][-1]
            axes.axhline(level, color=COLOURS[k], linestyle=":", linewidth=1.2)
            if k == 0:
                where = axes.get_yaxis_transform()
                axes.text(0.99, level, "missing", ha="right", va="bottom", transform=where)
    if feature.log:
        axes.set_xscale("symlog", linthresh=10)
    if feature.kind == "number":
        axes.xaxis.set_major_formatter(lambda value, _: numbers.short(value))
    else:
        axes.tick_params(axis="x", labelrotation=30)
    axes.set(xlabel=style.label(feature.name, 40), ylabel=f"Effect on the {found.unit}")
