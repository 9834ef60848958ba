"""Our counterparts of the paper's Tables 3 to 5 and Figures 3 to 6, beside its own."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from fedpriv.core.result import Estimate, estimate
from fedpriv.experiments import paper
from fedpriv.experiments.paper import attack_scores
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.sweep.tables import Point, describe_intervals, grouped
from fedpriv.report.toolkit import numbers, style
from fedpriv.report.toolkit.style import COLOURS, GREY, INK, MARKERS, Chart
from fedpriv.report.toolkit.table import HIDDEN, NOT_TESTED, ReportTable, TableColumn
from fedpriv.runs.sweeps.sweep import Sweep

_SETTING = (
    TableColumn("dataset", "Table"),
    TableColumn("mechanism", "Mechanism"),
    TableColumn("noise_multiplier", "Noise", numbers.general),
)
_UPDATES = "update_regression"
_NUMBER = {"opinion": 4, "wages": 5}  # of the paper's table for each
_FIRST_NUMBER = {"opinion": 3, "wages": 5}  # of the paper's two figures for each
_MECHANISMS = {"dp_sgd": "DP-SGD", "gaussian": "Gaussian"}


def _by_dataset(sweep: Sweep) -> dict[str, list[Point]]:
    return grouped(Point.by_setting(sweep), lambda point: point.summaries[0].dataset.name)


def tables(sweep: Sweep) -> list[ReportTable]:
    datasets = _by_dataset(sweep)
    regional = [_by_region(name, points) for name, points in datasets.items() if name in _NUMBER]
    intervals = describe_intervals([point for points in datasets.values() for point in points])
    overall = [_table_3(datasets, intervals), _attacks(datasets, intervals)]
    return [*overall, *regional, _published_budgets()]


def _table_3(datasets: dict[str, list[Point]], intervals: str) -> ReportTable:
    shows = {"accuracy": numbers.score, "f1": numbers.score, "epsilon": numbers.epsilon}
    titles = {"accuracy": "Accuracy", "f1": "F1", "epsilon": "ε", "order": "Order"}
    columns = [*_SETTING]
    for key, title in titles.items():
        show = shows.get(key, numbers.general)
        columns += [
            TableColumn(f"{key}_start", f"{title} start", show, brief=False),
            TableColumn(f"{key}_end", f"{title} end", show),
            TableColumn(f"published_{key}_start", None),
            TableColumn(f"published_{key}_end", "Paper", "{:g}".format),
        ]
    rows = []
    for dataset, points in datasets.items():
        for point in points:
            epsilons, orders = paper.first_and_last_budget(point)
            spent = [point.epsilon_cell()] * 2 if point.refuted else epsilons
            scores = paper.first_and_last_scores(point)
            theirs = paper.TABLE_3.get(dataset, {}).get(point.multiplier or 0)
            pairs = zip([*scores, spent, orders], theirs or [(None, None)] * 4, strict=True)
            cells = [cell for ours, published in pairs for cell in (*ours, *published)]
            rows.append([dataset, point.mechanism, point.multiplier, *cells])
    note = (
        "Start is after the first round. ε is the worst region's. Order is the best Rényi order, "
        "averaged over regions, beside the paper's row “RDP”. The paper used other data. "
    )
    title = "Table 3: accuracy, F1 and privacy"
    return ReportTable("paper_table_3", title, columns, rows, note + intervals, dense=True)


def _attacks(datasets: dict[str, list[Point]], intervals: str) -> ReportTable:
    columns = (
        *_SETTING,
        TableColumn("published_accuracy", "Paper's attack", "{:.2f}".format),
        TableColumn("task_accuracy", "Task accuracy", numbers.score),
        TableColumn("gap_accuracy", "Gap", numbers.score, NOT_TESTED),
        TableColumn("shadow_accuracy", "Shadow", numbers.score, NOT_TESTED),
        TableColumn("lira_auc", "lira, AUC", numbers.score, NOT_TESTED),
        TableColumn("update_regression_auc", "Updates, AUC", numbers.score, NOT_TESTED),
        TableColumn(
            "update_regression_tpr_at_1pct_fpr", "Found at 1%", numbers.percent, brief=False
        ),
        TableColumn("auc_bound", "AUC limit", numbers.score_limit),
    )
    rows = [
        [
            dataset,
            point.mechanism,
            point.multiplier,
            paper.published_attack(dataset, point.multiplier),
            point.accuracy,
            *(point.attack_cell(attack_scores(point, a).accuracy, a) for a in ("gap", "shadow")),
            point.attack_cell(attack_scores(point, "lira").auc, "lira"),
            point.attack_cell(attack_scores(point, _UPDATES).auc, _UPDATES),
            point.attack_cell(attack_scores(point, _UPDATES).tpr, _UPDATES),
            point.limit_cell(point.limit.auc),
        ]
        for dataset, points in datasets.items()
        for point in points
    ]
    note = (
        "Task accuracy is also the fraction of outsiders that Algorithm 2 calls members. Gap "
        "(Algorithm 2) and Shadow are accuracies on balanced members and outsiders: guessing "
        "gives 0.5. Updates is the server's update_regression. "
    )
    title = "Tables 4 and 5 over all regions, and the strong attacks on the same runs"
    return ReportTable("paper_attacks", title, columns, rows, note + intervals, dense=True)


def _by_region(dataset: str, points: Sequence[Point]) -> ReportTable:
    sources = {"task": "Task", "gap": "Algorithm 2", "shadow": "Shadow"}
    keys = {"accuracy": "accuracy", "f1": "F1"}
    columns = (
        *_SETTING[1:],
        TableColumn("region", "Region"),
        *(
            TableColumn(f"{source}_{key}", f"{name}: {heading}", numbers.score, NOT_TESTED)
            for source, name in sources.items()
            for key, heading in keys.items()
        ),
    )
    rows = [
        [point.mechanism, point.multiplier, region, *_region_cells(point, region)]
        for point in points
        for region in point.summaries[0].dataset.regions
    ]
    number = _NUMBER[dataset]
    title = f"Table {number}: the attacks in each region of {dataset}"
    return ReportTable(f"paper_table_{number}", title, columns, rows, describe_intervals(points))


def _region_cells(point: Point, region: str) -> list[object]:
    """Return a region's scores. One hidden on any seed is hidden: the rest would be biased."""
    hidden = [hidden_in(each) for each in point.summaries]
    cells: list[object] = [*paper.task_scores(point, region)]
    if any(region in each.regions for each in hidden):
        cells = [HIDDEN, HIDDEN]
    for attack in ("gap", "shadow"):
        gone = any(region in each.attack_regions.get(attack, ()) for each in hidden)
        one = attack_scores(point, attack, region)
        cells += [HIDDEN if gone else point.attack_cell(s, attack) for s in (one.accuracy, one.f1)]
    return cells


def _published_budgets() -> ReportTable:
    columns = (
        TableColumn("dataset", "For our"),
        TableColumn("noise_multiplier", "Noise", numbers.general),
        TableColumn("published_epsilon", "Paper's ε", numbers.general),
        TableColumn("published_rdp", "Paper's “RDP”", "{:.2f}".format),
        TableColumn("least_epsilon", "Least ε at that order", "{:.2f}".format),
        TableColumn("implied_delta", "δ that fits both", "{:.4f}".format),
        TableColumn("restated_epsilon", "ε at δ = 1e-5 then", "{:.2f}".format),
    )
    rows = [
        [
            *(dataset, multiplier, spent, order, paper.least_epsilon(order)),
            *(paper.implied_delta(order, spent), paper.restated_epsilon(order, spent)),
        ]
        for dataset, table in paper.TABLE_3.items()
        for multiplier, (_, _, (_, spent), (_, order)) in table.items()
    ]
    note = (
        "An inference from the published numbers alone, if “RDP” is the mean best Rényi order. "
        f"Algorithm 1 as written adds noise of {paper.algorithm_1_noise():.3f} sensitivities "
        "whatever its ε, and clips nothing. With clipping, that noise would give "
        f"ε = {numbers.epsilon(paper.algorithm_1_epsilon())} after {paper.ROUNDS} rounds."
    )
    return ReportTable("paper_budgets", "The paper's own ε, read again", columns, rows, note)


def charts(sweep: Sweep) -> list[Chart]:
    found = []
    for dataset, points in _by_dataset(sweep).items():
        if (number := _FIRST_NUMBER.get(dataset)) and any(point.multiplier for point in points):
            if any(point.multiplier and not point.refuted for point in points):
                found.append(_budgets(number, dataset, points))
            found.append(_attacks_figure(number + 1, dataset, points))
    return found


def _noisy(points: Sequence[Point], mechanism: str) -> list[Point]:
    """Return a mechanism's points that set a noise multiplier, and not an ε, in rising order."""
    fixed = [point for point in points if point.multiplier and not point.settings.mechanism.epsilon]
    own = [point for point in fixed if point.mechanism == mechanism]
    return sorted(own, key=lambda point: point.multiplier or 0)


def _look(position: int, point: Point) -> dict[str, Any]:
    return {"color": COLOURS[position % len(COLOURS)], "label": f"noise {point.multiplier:g}"}


def _budgets(number: int, dataset: str, points: Sequence[Point]) -> Chart:
    figure = style.new_figure(10, 3.3)
    sampled, orders, whole = figure.subplots(1, 3)
    ends = []
    for (mechanism, name), axes in zip(_MECHANISMS.items(), (sampled, whole), strict=True):
        own = [point for point in _noisy(points, mechanism) if not point.refuted]
        for position, point in enumerate(own):
            spent = paper.budget_by_round(point)
            marker = MARKERS[position % len(MARKERS)]
            for column, panel in enumerate((axes, orders) if axes is sampled else (axes,)):
                values = [each[column] for each in spent.values()]
                panel.plot(list(spent), values, marker, linestyle="-", **_look(position, point))
        axes.set(title=f"{name}: ε", ylabel="ε, worst region", ylim=(0, None))
        if own:
            span = " to ".join(numbers.epsilon(each.epsilon) for each in (own[-1], own[0]))
            ends.append(f"{span} with {mechanism}")
    orders.set(title="DP-SGD: best Rényi order", ylabel="Order, worst region", yscale="log")
    style.plain_ticks(orders.yaxis)
    for axes in figure.axes:
        style.rounds_axis(axes, 4)
    style.legend_below(figure, 6)
    text = (
        f"ε grows with the rounds, and ends at {numbers.listing(ends)}. The best Rényi order falls "
        "with the rounds and rises with the noise, as the paper's “RDP” does."
    )
    title = f"Figure {number}: the privacy budget on {dataset}"
    return Chart(f"paper_figure_{number}", title, text, figure)


def _attacks_figure(number: int, dataset: str, points: Sequence[Point]) -> Chart:
    figure = style.new_figure(10, 7)
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    bare = [point for point in points if point.mechanism == "none"]
    learning = iter(top.subplots(1, 4, sharey=True))
    for which, score in enumerate(("Accuracy", "F1")):
        for mechanism, name in _MECHANISMS.items():
            _learning(axes := next(learning), bare, _noisy(points, mechanism), which)
            axes.set_title(f"{score}: {name}", size=9)
    style.legend_below(top, 6)
    panels = bottom.subplots(1, 3, sharey=True)
    for axes, (mechanism, name) in zip(panels, _MECHANISMS.items(), strict=False):
        _as_published(axes, dataset, [*bare, *_noisy(points, mechanism)])
        axes.set_title(f"The paper's attacks: {name}", size=9)
    for position, (mechanism, name) in enumerate(_MECHANISMS.items()):
        own, look = [*bare, *_noisy(points, mechanism)], {"color": COLOURS[3 + position]}
        aucs = [attack_scores(point, _UPDATES).auc for point in own]
        _line(panels[2], own, aucs, marker=MARKERS[3 + position], label=name, **look)
        _line(panels[2], own, [Estimate(point.limit.auc) for point in own], linestyle=":", **look)
    panels[2].plot([], [], ":", color=INK, label="proven limit")
    panels[2].set_title("The server's attack on the updates, AUC", size=9)
    panels[0].set_ylabel("Accuracy, or AUC")
    for axes in panels:
        axes.axhline(0.5, color=GREY, linewidth=1, zorder=1.5)
        axes.set_xlabel("Noise multiplier")
    style.legend_below(bottom, 4)
    title = f"Figure {number}: learning and attacks on {dataset}"
    return Chart(f"paper_figure_{number}", title, _describe(points), figure)


def _learning(axes: Axes, bare: Sequence[Point], noisy: Sequence[Point], which: int) -> None:
    for position, point in enumerate([*noisy, *bare]):
        look = _look(position, point) if point.multiplier else {"color": INK, "label": "no noise"}
        curve = paper.learning_curves(point)[which].mean(axis=1)
        axes.plot(curve, "-" if point.multiplier else "--", **look)
    style.rounds_axis(axes, 4)


def _as_published(axes: Axes, dataset: str, points: Sequence[Point]) -> None:
    published = [estimate(paper.published_attack(dataset, point.multiplier)) for point in points]
    _line(axes, points, published, color=INK, linestyle="--", marker="x", label="published attack")
    lines = {
        "our task accuracy": [point.accuracy for point in points],
        "Algorithm 2, balanced": [attack_scores(point, "gap").accuracy for point in points],
        "shadow, balanced": [attack_scores(point, "shadow").accuracy for point in points],
    }
    for (name, found), colour, marker in zip(lines.items(), COLOURS, MARKERS, strict=False):
        _line(axes, points, found, color=colour, marker=marker, label=name)


def _line(axes: Axes, points: Sequence[Point], ys: Sequence[Estimate | None], **look: str) -> None:
    if known := {point.multiplier or 0.0: y for point, y in zip(points, ys, strict=True) if y}:
        style.estimates(axes, list(known), list(known.values()), **look)


def _describe(points: Sequence[Point]) -> str:
    text = "Above, the task over the rounds; below, the attacks against the noise."
    for attack, name in (
        ("gap", "Algorithm 2's accuracy on balanced members and outsiders"),
        ("shadow", "The shadow attack's"),
        (_UPDATES, "The AUC of the attack on the updates"),
    ):
        scores = [attack_scores(point, attack) for point in points]
        shown = [each.auc if attack == _UPDATES else each.accuracy for each in scores]
        if found := [each.value for each in shown if each]:
            text += f" {name} is from {numbers.score(min(found))} to {numbers.score(max(found))}."
    return f"{text} {describe_intervals(points)}"
