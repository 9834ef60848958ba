"""Figures of how well a run's model predicts. Each is None where the run lacks the data."""

import numpy as np

from fedpriv.core.metrics import METRICS
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.run.usefulness import RATES, in_order
from fedpriv.report.toolkit import style
from fedpriv.report.toolkit.numbers import listing, measure, several
from fedpriv.report.toolkit.style import COLOURS, GREY, MARKERS, Chart
from fedpriv.runs.results import Summary, Utility

MOST_NAMED = 16  # rows that a figure can name one by one


def charts(summary: Summary) -> list[Chart]:
    drawn = [_learning_curve(summary), _utility_by_region(summary), _calibration(summary.utility)]
    return [each for each in (*drawn, *by_group(summary.utility)) if each]


def _learning_curve(summary: Summary) -> Chart | None:
    utility, metric = summary.utility, METRICS[summary.utility.metric]
    if not (curve := utility.curve) or (constant := utility.constant_of(utility.metric)) is None:
        return None
    figure, axes = style.new_panel()
    axes.plot(curve, marker="o" if len(curve) < 12 else None, label="this run", zorder=3)
    levels = {_blind(utility): constant}
    axes.axhline(constant, color=GREY, linewidth=1, label=_blind(utility))
    if summary.baselines:
        found = summary.baselines.judged
        if twin := found.without_noise:
            axes.plot(twin, color=COLOURS[1], linestyle="--", label="without noise")
            levels["without noise"] = twin[-1]
        for name, level, colour, dashes in (
            ("all records in one place", found.overall.pooled, COLOURS[2], ":"),
            ("each region alone", found.overall.alone, COLOURS[3], "-."),
        ):
            if level is not None:
                axes.axhline(level, color=colour, linestyle=dashes, linewidth=1.2, label=name)
                levels[name] = level
    if utility.metric == "r2":  # an untrained model is far below 0
        axes.set_ylim(max(axes.get_ylim()[0], min(*levels.values(), curve[-1]) - 0.1), 1)
    axes.set_ylabel(f"{metric.title} on unseen records")
    style.rounds_axis(axes)
    style.legend_below(figure, 3)
    others = listing([f"“{name}” at {measure(level)}" for name, level in levels.items()])
    text = f"This run ends at {measure(curve[-1])}, after {len(curve) - 1} rounds of training. "
    text += f"The other lines end with {others}."
    return Chart("learning", f"{metric.title} over the rounds", text, figure)


def _blind(utility: Utility) -> str:
    return "average value" if METRICS[utility.metric].for_regression else "commonest answer"


def _utility_by_region(summary: Summary) -> Chart | None:
    utility, key, metric = summary.utility, summary.utility.metric, METRICS[summary.utility.metric]
    scores = {name: s for name, each in utility.regions.items() if (s := each.of(key)) is not None}
    if not scores:
        return None
    names = sorted(scores, key=lambda name: metric.sign * scores[name], reverse=True)
    own = [scores[name] for name in names]
    blind = [utility.regions[name].constant_of(key) or 0 for name in names]
    series = {"this run": (own, COLOURS[0], "o"), _blind(utility): (blind, GREY, "x")}
    if summary.baselines and (others := summary.baselines.judged.regions).keys() >= set(names):
        alone = [np.nan if (each := others[name].alone) is None else each for name in names]
        series["the region alone"] = (alone, COLOURS[3], "^")
    figure, axes = style.new_panel(max(style.PANEL[1], 1 + 0.22 * min(len(names), MOST_NAMED)))
    sizes = [summary.dataset.regions[name].train for name in names]
    for rank, (name, (values, colour, marker)) in enumerate(series.items()):
        points = (values, range(len(names))) if len(names) <= MOST_NAMED else (sizes, values)
        axes.plot(*points, marker, color=colour, label=name, markersize=5.5, zorder=3 - rank / 4)
    if len(names) <= MOST_NAMED:
        style.name_rows(axes, names)
        axes.set_xlabel(f"{metric.title} on unseen records")
    else:
        axes.set(
            xlabel="Training records of the region", ylabel=f"{metric.title} on unseen records"
        )
    style.legend_below(figure, 3)
    beaten = sum(metric.sign * (one - other) > 0 for one, other in zip(own, blind, strict=True))
    text = (
        f"From {measure(own[-1])} in {names[-1]} to {measure(own[0])} in {names[0]}. "
        f"The model beats the {_blind(utility)} in {beaten} of {len(names)} regions."
    )
    if hidden := len(hidden_in(summary).regions):
        text += f" The scores of {hidden} more are hidden."
    return Chart("utility_by_region", f"{metric.title} in each region", text, figure)


def _calibration(utility: Utility) -> Chart | None:
    if not utility.deciles or utility.calibration_error is None:
        return None
    (figure, axes), (predicted, true) = style.new_panel(), np.transpose(utility.deciles)
    top = min(1.0, 1.1 * max(*predicted, *true))
    axes.plot(
        [0, top], [0, top], color=GREY, linewidth=1, linestyle=":", label="if they all came true"
    )
    axes.plot(predicted, true, marker="o", label="a tenth of the records")
    axes.set(xlabel="Predicted probability", ylabel="How often it came true")
    for axis in (axes.xaxis, axes.yaxis):
        style.plain_ticks(axis, percent=True)
    style.legend_below(figure, 2)
    text = f"On average they are off by {100 * utility.calibration_error:.1f} percentage points."
    return Chart("calibration", "Do the probabilities come true?", text, figure)


def by_group(utility: Utility) -> list[Chart]:
    """Return a figure for each column: each group's errors, or else its score."""
    found, title = [], METRICS[utility.group_metric].title
    rated = bool(utility.everyone and utility.everyone.positives is not None)
    keys = dict(zip(RATES, ("false alarms", "misses"), strict=True)) if rated else {"score": title}
    for number, (column, groups) in enumerate(utility.groups.items(), 1):
        names = sorted(groups, key=lambda label: -groups[label].rows)[: 2 * MOST_NAMED]
        names = [label for label in in_order(groups) if label in names]
        figure, axes = style.new_panel(max(style.PANEL[1], 1.2 + 0.24 * len(names)))
        for at, (key, label) in enumerate(keys.items()):
            shown = {
                row + 0.3 * at - 0.15 * rated: getattr(groups[n], key)
                for row, n in enumerate(names)
            }
            rows, values = [row for row in shown if shown[row]], list(filter(None, shown.values()))
            axes.plot([v.value for v in values], rows, MARKERS[at], color=COLOURS[at], label=label)
            axes.hlines(
                rows, *np.reshape([v.ends for v in values], (-1, 2)).T, color=COLOURS[at], lw=1
            )
            if usual := getattr(utility.everyone, key, None):
                axes.axvline(usual.value, color=COLOURS[at], linewidth=1, linestyle=":")
        style.name_rows(axes, names)
        if rated:
            style.plain_ticks(axes.xaxis, percent=True)
        style.legend_below(figure, 2)
        text = "Bars are 95% ranges. A dotted line is the figure for everyone together."
        if left_out := len(groups) - len(names):
            text += f" Not drawn: the {several(left_out, 'smallest group')}."
        heading = f"{'Errors' if rated else title} by {column}"
        found += [Chart(f"groups_{number}", heading, text, figure)] * bool(names)
    return found
