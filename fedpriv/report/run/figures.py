"""A run's figures. Each is None where the run lacks the data."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedpriv.attacks.results import Inversion
from fedpriv.core.metrics import METRICS
from fedpriv.core.settings.base import OBSERVERS
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.findings import tested
from fedpriv.report.run.usefulness import RATES, in_order
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.names import ALL_COLUMNS
from fedpriv.report.toolkit.numbers import listing, measure, percent, several
from fedpriv.report.toolkit.style import COLOURS, GREY, INK, MARKERS, Chart
from fedpriv.report.wording import if_aggregation_fails, in_sentence
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.results import Summary, Utility
from fedpriv.store.run import SavedRun

_MOST_COLUMNS = 11
_FEWEST_FIGURES = 3
_MOST_NAMED = 16  # rows that a figure can name one by one


def charts(results: RunResults) -> list[Chart]:
    summary = results.summary
    drawn = [_learning_curve(summary), _utility_by_region(summary), _calibration(summary.utility)]
    drawn += [*by_group(summary.utility), _epsilon_curves(results), _roc(results)]
    found = [each for each in (*drawn, _reconstruction(summary)) if each]
    if len(found) < _FEWEST_FIGURES:
        found.append(_region_sizes(summary))
    return found + _participation(results.run) if len(found) < _FEWEST_FIGURES else found


def _region_sizes(summary: Summary) -> Chart:
    sizes = {name: each.train for name, each in summary.dataset.regions.items()}
    names = sorted(sizes, key=sizes.__getitem__, reverse=True)
    figure, axes = style.new_panel()
    axes.barh(range(len(names)), [sizes[name] for name in names])
    if len(names) <= _MOST_NAMED:
        style.name_rows(axes, names)
    else:
        axes.set(ylabel="Regions, from the largest", ylim=(len(names), -1))
    axes.set_xlabel("Training records")
    ends = [f"{numbers.count(sizes[name])} in {name}" for name in (names[-1], names[0])]
    return Chart("region_sizes", "Records in each region", f"From {' to '.join(ends)}.", figure)


def _participation(run: SavedRun) -> list[Chart]:
    """Return what is known of any run, even one with neither records nor a guarantee."""
    rounds = run.rounds()[1:]
    series = {
        "replies": ("Regions that replied", [float(len(each.weights)) for each in rounds]),
        "seconds": ("Seconds taken", [each.seconds for each in rounds]),
    }
    charts = []
    for name, (title, values) in series.items():
        figure, axes = style.new_panel()
        axes.bar([each.number for each in rounds], values)
        axes.set_ylabel(title)
        style.rounds_axis(axes, fewest=1)
        ends = " to ".join(dict.fromkeys(numbers.general(end(values)) for end in (min, max)))
        charts.append(Chart(name, f"{title} in each round", f"{title}: {ends} a round.", figure))
    return charts


def _epsilon_curves(results: RunResults) -> Chart | None:
    privacy = results.summary.privacy
    spent = {name: one.epsilon for name, one in privacy.regions.items() if one.epsilon is not None}
    if not spent:
        return None
    names = sorted(spent, key=spent.__getitem__, reverse=True)
    ends = [f"{numbers.epsilon(spent[name])} in {name}" for name in (names[-1], names[0])]
    text = f"Every round spends budget. At the end, ε is from {' to '.join(ends)}."
    if len({numbers.epsilon(each) for each in spent.values()}) == 1:
        text = f"Every round spends budget. At the end, ε is {numbers.epsilon(spent[names[0]])}."
        text += " That holds for every region with noise." * (len(names) > 1)
    text += if_aggregation_fails(privacy)
    if len(names) > 3:  # each curve takes several runs of the accountant
        text += (
            f" Of {len(names)} regions, three are drawn: the highest, the middle and the lowest."
        )
        names = [names[0], names[len(names) // 2], names[-1]]
    if bare := len(privacy.regions) - len(spent):
        text += f" Regions without a guarantee are not drawn: {bare}."
    figure, axes = style.new_panel()
    for name, label, marker in zip(names, style.labels(names, 19), MARKERS, strict=False):
        curve = results.epsilon_by_round(name)
        axes.plot(list(curve), list(curve.values()), marker=marker, label=label)
    axes.set(ylabel=f"ε at δ = {numbers.delta(privacy.delta)}", ylim=(0, None))
    style.rounds_axis(axes)
    style.legend_below(figure, 3)
    return Chart("epsilon", "ε of each region over the rounds", text, figure)


def _roc(results: RunResults) -> Chart | None:
    quoted = {observer: best.telling for observer, best in results.summary.strongest.items()}
    tradeoff = results.tradeoff
    if not quoted and tradeoff is None:
        return None
    fewest = min((result.non_members for _, result in quoted.values()), default=1000)
    lowest = 1e-3 if fewest >= 500 else 1e-2
    rates = np.geomspace(lowest, 1, 80)
    figure, axes = style.new_panel()
    said = ["Higher means more exposed."]
    if tradeoff is not None:
        limit = tradeoff.max_tpr(rates)
        axes.plot(rates, limit, color=INK, linewidth=1.2, label="proven limit")
        axes.fill_between(rates, limit, 1, color=style.PALE, linewidth=0, alpha=0.7)
        axes.text(0.03, 0.95, "ruled out", color=GREY, va="top", transform=axes.transAxes)
        most = numbers.percent_limit(float(tradeoff.max_tpr(0.01)))
        said.append(f"At 1% false alarms no attack can find more than {most}.")
    axes.plot(rates, rates, color=GREY, linewidth=1, linestyle=":", label="guessing")
    for observer, (name, result) in quoted.items():
        if result.observer != observer:
            continue  # the attack on the final model, which is drawn already
        position = OBSERVERS.index(observer)
        # Straight between the saved points on linear axes, as a coin can mix two thresholds.
        found = np.interp(rates, result.roc.fpr, result.roc.tpr)
        dashes = ("-", "-.", "--", "-")[position]
        label = observer if result.replays else f"{observer}: {name}"  # short, for two columns
        axes.plot(rates, found, dashes, color=COLOURS[position], label=label)
    estimates = {who: one for who, (_, result) in quoted.items() if (one := result.tpr_estimate)}
    for who, rate in estimates.items():
        low, high = map(percent, rate.ends)
        found_by = f"With {quoted[who][0]}, {in_sentence(who)} found {percent(rate.value)}"
        said.append(f"{found_by} (likely range {low} to {high}).")
    if tradeoff is not None and quoted:
        said.append("A measured curve comes from a sample, so it can cross the limit by chance.")
    if not quoted:
        said.append("No membership attack was run.")
    finish_roc(figure, axes, lowest)
    return Chart("roc", "Members picked out, against false alarms", " ".join(said), figure)


def finish_roc(figure: Figure, axes: Axes, lowest: float) -> None:
    """Give an attack's curves their logarithmic axes, from the rate `lowest` on, and a legend."""
    axes.set(xscale="log", yscale="log", xlim=(lowest, 1), ylim=(lowest, 1.05))
    axes.set(xlabel="Outsiders wrongly named", ylabel="Members picked out")
    for axis in (axes.xaxis, axes.yaxis):
        style.plain_ticks(axis, percent=True)
    style.legend_below(figure, 2)


def _reconstruction(summary: Summary) -> Chart | None:
    if not (found := tested(Inversion, summary)):
        return None
    result, columns = found[0], found[0].columns
    ranked = sorted(columns, key=lambda n: columns[n].baseline_accuracy - columns[n].accuracy)
    shown = [columns[name] for name in ranked[:_MOST_COLUMNS]]
    rebuilt = [result.cell_accuracy, *(each.accuracy for each in shown)]
    guessed = [result.baseline_accuracy, *(each.baseline_accuracy for each in shown)]
    (figure, axes), rows = style.new_panel(), range(len(rebuilt))
    source = "a replay" if result.replay else "the update"
    axes.hlines(rows, guessed, rebuilt, color=GREY, linewidth=1)
    axes.plot(rebuilt, rows, "o", color=COLOURS[1], markersize=6, label=f"rebuilt from {source}")
    axes.plot(guessed, rows, "x", color=INK, markersize=6, label="guessed without it")
    style.name_rows(axes, [ALL_COLUMNS, *ranked[:_MOST_COLUMNS]])
    axes.get_yticklabels()[0].set_fontweight("bold")
    axes.set(xlabel="Cells right", xlim=(-0.03, 1.03))
    style.plain_ticks(axes.xaxis, percent=True)
    style.legend_below(figure, 2)
    text = f"{percent(rebuilt[0])} of cells right, against {percent(guessed[0])} by guessing."
    if len(ranked) > _MOST_COLUMNS:
        text += f" Of {len(ranked)} columns, these are the {_MOST_COLUMNS} where it did best."
    title = "Records rebuilt from saved updates"
    if result.replay:
        title = "Records rebuilt in a worst-case replay"
        text += " This is not a saved round."
    return Chart("reconstruction", title, text, figure)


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
    figure, axes = style.new_panel(max(style.PANEL[1], 1 + 0.22 * min(len(names), _MOST_NAMED)))
    sizes = [summary.dataset.regions[name].train for name in names]
    for rank, (name, (values, colour, marker)) in enumerate(series.items()):
        points = (values, range(len(names))) if len(names) <= _MOST_NAMED else (sizes, values)
        axes.plot(*points, marker, color=colour, label=name, markersize=5.5, zorder=3 - rank / 4)
    score_label = f"{metric.title} on unseen records"
    if len(names) <= _MOST_NAMED:
        style.name_rows(axes, names)
        axes.set_xlabel(score_label)
    else:
        axes.set(xlabel="Training records of the region", ylabel=score_label)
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
    points = 100 * utility.calibration_error
    text = f"On average the predicted probabilities are off by {points:.1f} percentage points."
    return Chart("calibration", "Do the probabilities come true?", text, figure)


def by_group(utility: Utility) -> list[Chart]:
    """Return a figure for each column: each group's errors, or else its score."""
    found, title = [], METRICS[utility.group_metric].title
    rated = bool(utility.everyone and utility.everyone.positives is not None)
    keys = dict(zip(RATES, ("false alarms", "misses"), strict=True)) if rated else {"score": title}
    for number, (column, groups) in enumerate(utility.groups.items(), 1):
        names = sorted(groups, key=lambda label: -groups[label].rows)[: 2 * _MOST_NAMED]
        names = [label for label in in_order(groups) if label in names]
        figure, axes = style.new_panel(max(style.PANEL[1], 1.2 + 0.24 * len(names)))
        for at, (key, label) in enumerate(keys.items()):
            rows = [row for row, name in enumerate(names) if getattr(groups[name], key)]
            values = [getattr(groups[names[row]], key) for row in rows]
            ys = np.array(rows) + 0.3 * at - 0.15 * rated
            axes.plot([v.value for v in values], ys, MARKERS[at], color=COLOURS[at], label=label)
            lows, highs = np.reshape([v.ends for v in values], (-1, 2)).T
            axes.hlines(ys, lows, highs, color=COLOURS[at], lw=1)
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
