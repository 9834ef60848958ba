"""A run's figures. Each is None where the run lacks the data."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fedpriv.core.files import Json
from fedpriv.core.stored.run import SavedRun
from fedpriv.privacy.accounting import epsilon, training_event
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.findings import OBSERVERS, tested
from fedpriv.report.run.exposure import FOUND, most_found
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.names import ALL_COLUMNS
from fedpriv.report.toolkit.numbers import percent, score
from fedpriv.report.toolkit.style import COLOURS, GREY, INK, MARKERS, Chart

_MOST_NAMED = 16  # regions that a figure can name one by one
_BASELINES = {"pooled": "pooled, no noise", "alone": "each region alone"}


def learning_curve(summary: Json) -> Chart | None:
    utility, baselines = summary.get("utility") or {}, summary.get("baselines") or {}
    if not (curve := utility.get("by_round", {}).get("accuracy")):
        return None
    figure = style.new_figure()
    axes = figure.subplots()
    axes.plot(curve, marker="o" if len(curve) < 12 else None, label="this run", zorder=3)
    levels = {"commonest answer": utility["majority_accuracy"]}
    axes.axhline(utility["majority_accuracy"], color=GREY, linewidth=1, label="commonest answer")
    if twin := baselines.get("without_noise"):
        axes.plot(twin["by_round"], color=COLOURS[1], linestyle="--", label="without noise")
        levels["without noise"] = twin["accuracy"]
    for (way, name), colour, dashes in zip(
        _BASELINES.items(), COLOURS[2:], (":", "-."), strict=False
    ):
        if (level := baselines.get("overall", {}).get(way)) is not None:
            axes.axhline(level, color=colour, linestyle=dashes, linewidth=1.2, label=name)
            levels[name] = level
    axes.set(xlabel="Round", ylabel="Accuracy on held-out rows")
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    style.legend_below(figure, 3)
    others = "; ".join(f"{name}, {score(level)}" for name, level in levels.items())
    text = f"From {score(curve[0])} to {score(curve[-1])} in {len(curve) - 1} rounds. "
    return Chart("learning", "Accuracy over the rounds", f"{text}To compare: {others}.", figure)


def utility_by_region(summary: Json) -> Chart | None:
    if not (regions := (summary.get("utility") or {}).get("regions")):
        return None
    names = sorted(regions, key=lambda name: regions[name]["accuracy"], reverse=True)
    others = (summary.get("baselines") or {}).get("regions", {})
    series = {
        "this run": ([regions[name]["accuracy"] for name in names], COLOURS[0], "o"),
        "commonest answer": ([regions[name]["majority_accuracy"] for name in names], GREY, "x"),
    }
    if others.keys() >= set(names):
        series["the region alone"] = ([others[name]["alone"] for name in names], COLOURS[3], "^")
    figure = style.new_figure(height=max(style.PANEL[1], 1 + 0.22 * min(len(names), _MOST_NAMED)))
    axes = figure.subplots()
    sizes = [summary["dataset"]["regions"][name]["train"] for name in names]
    for rank, (name, (values, colour, marker)) in enumerate(series.items()):
        points = (values, range(len(names))) if len(names) <= _MOST_NAMED else (sizes, values)
        axes.plot(*points, marker, color=colour, label=name, markersize=5.5, zorder=3 - rank / 4)
    if len(names) <= _MOST_NAMED:
        name_rows(axes, names)
        axes.set_xlabel("Accuracy on held-out rows")
    else:
        axes.set(xlabel="Training rows of the region", ylabel="Accuracy on held-out rows")
    style.legend_below(figure, 3)
    beaten = sum(each["accuracy"] > each["majority_accuracy"] for each in regions.values())
    text = (
        f"From {score(regions[names[-1]]['accuracy'])} in {names[-1]} to "
        f"{score(regions[names[0]]['accuracy'])} in {names[0]}. The model beats the commonest "
        f"answer in {beaten} of {len(names)} regions."
    )
    if hidden := len(hidden_in(summary).regions):
        text += f" The scores of {hidden} more are hidden."
    return Chart("utility_by_region", "Accuracy in each region", text, figure)


def region_sizes(summary: Json) -> Chart:
    sizes = {name: each["train"] for name, each in summary["dataset"]["regions"].items()}
    names = sorted(sizes, key=sizes.__getitem__, reverse=True)
    figure = style.new_figure()
    axes = figure.subplots()
    axes.barh(range(len(names)), [sizes[name] for name in names])
    if len(names) <= _MOST_NAMED:
        name_rows(axes, names)
    else:
        axes.set(ylabel="Regions, from the largest", ylim=(len(names), -1))
    axes.set_xlabel("Training rows")
    ends = [f"{numbers.count(sizes[name])} in {name}" for name in (names[-1], names[0])]
    return Chart("region_sizes", "Records in each region", f"From {' to '.join(ends)}.", figure)


def participation(run: SavedRun) -> list[Chart]:
    """What is known of any run, even one that holds neither records nor a guarantee."""
    rounds = run.rounds()[1:]
    series = {
        "replies": ("Regions that replied", [float(len(each.weights)) for each in rounds]),
        "seconds": ("Seconds taken", [each.seconds for each in rounds]),
    }
    charts = []
    for name, (title, values) in series.items():
        figure = style.new_figure()
        axes = figure.subplots()
        axes.bar([each.number for each in rounds], values)
        axes.set(xlabel="Round", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
        ends = " to ".join(dict.fromkeys(numbers.general(end(values)) for end in (min, max)))
        charts.append(Chart(name, f"{title} in each round", f"{title}: {ends} a round.", figure))
    return charts


def name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), style.labels(names, 22))
    axes.set_ylim(len(names) - 0.5, -0.5)


# Each point costs a run of the accountant, and ε bends most in the first rounds.
_SHARES_OF_ROUNDS = (0.03, 0.2, 0.5)
_MOST_COLUMNS = 11


def epsilon_by_round(run: SavedRun, name: str, spent: Json, delta: float) -> dict[int, float]:
    """A region's ε after some of the rounds. `spent` is its entry in summary.json."""
    recipe = run.recipe
    asked = np.cumsum([recipe.names.index(name) in each for each in recipe.schedule])
    repeated = spent["rounds"] - int(asked[-1])  # when is not known, so counted from the start
    early = {max(round(share * recipe.rounds), 1) for share in _SHARES_OF_ROUNDS} - {recipe.rounds}
    events = {
        number: training_event(recipe.plan(name), max(int(asked[number - 1]) + repeated, 0))
        for number in sorted(early)
    }
    found = {number: min(epsilon(each, delta), spent["epsilon"]) for number, each in events.items()}
    return {0: 0.0, **found, recipe.rounds: spent["epsilon"]}


def epsilon_curves(run: SavedRun, summary: Json) -> Chart | None:
    privacy = summary["privacy"]
    spent = {name: each for name, each in privacy["regions"].items() if each["epsilon"] is not None}
    if not spent:
        return None
    names = sorted(spent, key=lambda name: spent[name]["epsilon"], reverse=True)
    ends = [
        f"{numbers.epsilon(spent[name]['epsilon'])} in {name}" for name in (names[-1], names[0])
    ]
    text = f"Every round spends budget. At the end, ε is from {' to '.join(ends)}."
    if len(names) > len(COLOURS):
        text += f" Of {len(names)} regions, these are the worst, the middle one and the best."
        names = [names[0], names[len(names) // 2], names[-1]]
    if bare := len(privacy["regions"]) - len(spent):
        text += f" Regions without a guarantee are not drawn: {bare}."
    figure = style.new_figure()
    axes = figure.subplots()
    stored = dict(zip(privacy["regions"], run.recipe.names, strict=True))
    for name, label, marker in zip(names, style.labels(names, 19), MARKERS, strict=False):
        curve = epsilon_by_round(run, stored[name], spent[name], privacy["delta"])
        axes.plot(list(curve), list(curve.values()), marker=marker, label=label)
    axes.set(xlabel="Round", ylabel=f"ε at δ = {privacy['delta']:g}", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    style.legend_below(figure, 3)
    return Chart("epsilon", "ε of each region over the rounds", text, figure)


def roc(summary: Json, tradeoff: Tradeoff | None) -> Chart | None:
    quoted = {each: found for each in OBSERVERS if (found := most_found(summary, each))}
    if not quoted and tradeoff is None:
        return None
    fewest = min((result["non_members"] for _, result in quoted.values()), default=1000)
    lowest = 1e-3 if fewest >= 500 else 1e-2
    rates = np.geomspace(lowest, 1, 80)
    figure = style.new_figure()
    axes = figure.subplots()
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
        if result["observer"] != observer:
            continue  # the attack on the final model, which is drawn already
        position = OBSERVERS.index(observer)
        # Straight between the saved points on linear axes, as a coin can mix two thresholds.
        found = np.interp(rates, result["roc"]["fpr"], result["roc"]["tpr"])
        dashes = ("-", "-.", "--")[position]
        axes.plot(rates, found, dashes, color=COLOURS[position], label=f"{observer}: {name}")
    found_text = [
        f"{percent(result[FOUND])} ({observer})"
        for observer, (_, result) in quoted.items()
        if result.get(FOUND) is not None
    ]
    if found_text:
        said.append(f"The attacks shown found {numbers.listing(found_text)}.")
    if not quoted:
        said.append("No membership attack was run.")
    axes.set(xscale="log", yscale="log", xlim=(lowest, 1), ylim=(lowest, 1.05))
    axes.set(xlabel="Outsiders wrongly named", ylabel="Members picked out")
    for axis in (axes.xaxis, axes.yaxis):
        style.plain_ticks(axis, percent=True)
    style.legend_below(figure, 2)
    return Chart("roc", "Members picked out, against false alarms (ROC)", " ".join(said), figure)


def reconstruction(summary: Json) -> Chart | None:
    if not (found := tested(summary, "inversion")):
        return None
    result = found[0].result
    columns = result.get("columns", {})
    ranked = sorted(
        columns, key=lambda name: columns[name]["baseline_accuracy"] - columns[name]["accuracy"]
    )
    shown = [columns[name] for name in ranked[:_MOST_COLUMNS]]
    rebuilt = [result["cell_accuracy"], *(each["accuracy"] for each in shown)]
    guessed = [result["baseline_accuracy"], *(each["baseline_accuracy"] for each in shown)]
    figure = style.new_figure()
    axes, rows = figure.subplots(), range(len(rebuilt))
    source = "a replay" if result["replay"] else "the update"
    axes.hlines(rows, guessed, rebuilt, color=GREY, linewidth=1)
    axes.plot(rebuilt, rows, "o", color=COLOURS[1], markersize=6, label=f"rebuilt from {source}")
    axes.plot(guessed, rows, "x", color=INK, markersize=6, label="guessed without it")
    name_rows(axes, [ALL_COLUMNS, *ranked[:_MOST_COLUMNS]])
    axes.get_yticklabels()[0].set_fontweight("bold")
    axes.set(xlabel="Cells right", xlim=(-0.03, 1.03))
    style.plain_ticks(axes.xaxis, percent=True)
    style.legend_below(figure, 2)
    text = f"{percent(rebuilt[0])} of cells right, against {percent(guessed[0])} by guessing."
    if len(ranked) > _MOST_COLUMNS:
        text += f" Of {len(ranked)} columns, these are the {_MOST_COLUMNS} where it did best."
    title = "Records rebuilt from saved updates"
    if result["replay"]:
        title = "Records rebuilt in a worst-case replay"
        text += " This is not a saved round."
    return Chart("reconstruction", title, text, figure)
