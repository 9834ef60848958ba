"""A run's figures of training and utility. Each is None where the run lacks the data."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fedpriv.core.files import Json
from fedpriv.core.stored.run import SavedRun
from fedpriv.report import numbers, style
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.numbers import score
from fedpriv.report.style import COLOURS, GREY, Chart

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
