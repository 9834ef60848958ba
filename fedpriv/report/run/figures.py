"""A run's figures. Each is None where the run lacks the data."""

import numpy as np

from fedpriv.attacks.results import Inversion
from fedpriv.core.settings.base import OBSERVERS
from fedpriv.report.run import utility_figures
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.names import ALL_COLUMNS
from fedpriv.report.toolkit.numbers import percent
from fedpriv.report.toolkit.style import COLOURS, GREY, INK, MARKERS, Chart
from fedpriv.report.wording import if_aggregation_fails, in_sentence, tested
from fedpriv.runs.bounds import RunResults
from fedpriv.runs.results import Summary
from fedpriv.store.run import SavedRun

_MOST_COLUMNS = 11
_FEWEST_FIGURES = 3


def charts(results: RunResults) -> list[Chart]:
    summary = results.summary
    drawn = [*utility_figures.charts(summary), _epsilon_curves(results)]
    found = [each for each in (*drawn, _roc(results), _reconstruction(summary)) if each]
    if len(found) < _FEWEST_FIGURES:
        found.append(_region_sizes(summary))
    return found + _participation(results.run) if len(found) < _FEWEST_FIGURES else found


def _region_sizes(summary: Summary) -> Chart:
    sizes = {name: each.train for name, each in summary.dataset.regions.items()}
    names = sorted(sizes, key=sizes.__getitem__, reverse=True)
    figure, axes = style.new_panel()
    axes.barh(range(len(names)), [sizes[name] for name in names])
    if len(names) <= utility_figures.MOST_NAMED:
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
        text += " That holds for each region drawn." * (len(names) > 1)
    text += if_aggregation_fails(privacy)
    if len(names) > len(COLOURS):
        text += f" Of {len(names)} regions, these are the worst, the middle one and the best."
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
    axes.set(xscale="log", yscale="log", xlim=(lowest, 1), ylim=(lowest, 1.05))
    axes.set(xlabel="Outsiders wrongly named", ylabel="Members picked out")
    for axis in (axes.xaxis, axes.yaxis):
        style.plain_ticks(axis, percent=True)
    style.legend_below(figure, 2)
    return Chart("roc", "Members picked out, against false alarms", " ".join(said), figure)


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
