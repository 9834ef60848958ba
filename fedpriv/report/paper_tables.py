"""Our counterparts of the paper's Tables 3 to 5, each beside the published figures."""

import statistics
from collections.abc import Sequence

from fedpriv.core.files import Json
from fedpriv.experiments import paper
from fedpriv.experiments import paper as paper_published
from fedpriv.report import numbers
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.findings import NOT_TESTED, estimate
from fedpriv.report.sweep_points import Point, describe_intervals, points_of
from fedpriv.report.table import HIDDEN, REFUTED_EPSILON, Column, Estimate, Mark, Table
from fedpriv.runs.sweeps.sweep import Sweep

_SETTING = (
    Column("dataset", "Table"),
    Column("mechanism", "Mechanism"),
    Column("noise_multiplier", "Noise", numbers.general),
)
_NUMBER = {"opinion": 4, "wages": 5}  # of the paper's table for each


def by_dataset(sweep: Sweep) -> dict[str, list[Point]]:
    found: dict[str, list[Point]] = {}
    for point in points_of(sweep):
        if point.summaries:
            found.setdefault(point.summaries[0]["dataset"]["name"], []).append(point)
    return found


def tables(sweep: Sweep) -> list[Table]:
    datasets = by_dataset(sweep)
    regional = [_by_region(name, points) for name, points in datasets.items() if name in _NUMBER]
    return [_table_3(datasets), _attacks(datasets), *regional, _published_budgets()]


def attack_figure(
    point: Point, attack: str, key: str, region: str | None = None
) -> Estimate | None:
    def read(summary: Json) -> Estimate | None:
        result = summary["attacks"].get(attack, {})
        return estimate(result.get("regions", {}).get(region, {}) if region else result, key)

    return point.measure(read)


def _attack_cell(point: Point, attack: str, key: str, region: str | None = None) -> object:
    """Hidden on one seed is hidden: a mean of the other seeds would be biased."""
    if any(region in hidden_in(each).attack_regions.get(attack, ()) for each in point.summaries):
        return HIDDEN
    return point.attack_cell(attack_figure(point, attack, key, region), attack)


def published_attack(dataset: str, noise: float | None) -> float | None:
    clients = paper_published.ATTACK_ACCURACY.get(dataset, {}).get(noise or 0)
    return statistics.fmean(clients) if clients else None


def _after_round(point: Point, key: str, number: int) -> Estimate | None:
    return point.measure(lambda summary: Estimate(summary["utility"]["by_round"][key][number]))


def _table_3(datasets: dict[str, list[Point]]) -> Table:
    shows = {"accuracy": numbers.score, "f1": numbers.score, "epsilon": numbers.epsilon}
    titles = {"accuracy": "Accuracy", "f1": "F1", "epsilon": "ε", "order": "Order"}
    columns = [*_SETTING]
    for key, title in titles.items():
        show = shows.get(key, numbers.general)
        columns += [
            Column(f"{key}_start", f"{title} start", show, brief=False),
            Column(f"{key}_end", f"{title} end", show),
            Column(f"published_{key}_start", None),
            Column(f"published_{key}_end", "Paper", "{:g}".format),
        ]
    rows = []
    for dataset, points in datasets.items():
        for point in points:
            run = point.run
            spent = [paper.spent_after(run, n, run.recipe.names) for n in (1, run.recipe.rounds)]
            epsilons, orders = zip(*(each or (float("inf"), None) for each in spent), strict=True)
            if point.refuted:
                epsilons = (REFUTED_EPSILON, REFUTED_EPSILON)
            scores = [[_after_round(point, key, n) for n in (1, -1)] for key in ("accuracy", "f1")]
            theirs = paper_published.TABLE_3.get(dataset, {}).get(point.noise or 0)
            pairs = zip([*scores, epsilons, orders], theirs or [(None, None)] * 4, strict=True)
            cells = [cell for ours, published in pairs for cell in (*ours, *published)]
            rows.append([dataset, point.mechanism, point.noise, *cells])
    note = (
        "Start is after the first round. ε is the worst region's. Order is the best Rényi order, "
        "averaged over regions, beside the paper's row “RDP”. The paper used other data. "
    )
    title = "Table 3: accuracy, F1 and privacy"
    return Table("paper_table_3", title, columns, rows, note + _intervals(datasets), dense=True)


def _attacks(datasets: dict[str, list[Point]]) -> Table:
    columns = (
        *_SETTING,
        Column("published_accuracy", "Paper's attack", "{:.2f}".format),
        Column("task_accuracy", "Task accuracy", numbers.score),
        Column("gap_accuracy", "Gap", numbers.score, NOT_TESTED),
        Column("shadow_accuracy", "Shadow", numbers.score, NOT_TESTED),
        Column("lira_auc", "lira, AUC", numbers.score, NOT_TESTED),
        Column("update_regression_auc", "Updates, AUC", numbers.score, NOT_TESTED),
        Column("update_regression_tpr_at_1pct_fpr", "Found at 1%", numbers.percent, brief=False),
        Column("auc_bound", "AUC limit", numbers.score_limit),
    )
    rows = [
        [
            dataset,
            point.mechanism,
            point.noise,
            published_attack(dataset, point.noise),
            point.utility("accuracy"),
            *(_attack_cell(point, attack, "accuracy") for attack in ("gap", "shadow")),
            *(_attack_cell(point, attack, "auc") for attack in ("lira", "update_regression")),
            _attack_cell(point, "update_regression", "tpr_at_1pct_fpr"),
            point.limit_cell("auc"),
        ]
        for dataset, points in datasets.items()
        for point in points
    ]
    note = (
        "Task accuracy is also the share of outsiders that Algorithm 2 calls members. Gap "
        "(Algorithm 2) and Shadow are accuracies on "
        "balanced members and outsiders: guessing gives 0.5. "
        "Updates is the server's update_regression. "
    )
    title = "Tables 4 and 5 over all regions, and the strong attacks on the same runs"
    return Table("paper_attacks", title, columns, rows, note + _intervals(datasets), dense=True)


def _by_region(dataset: str, points: Sequence[Point]) -> Table:
    sources = {"task": "Task", "gap": "Algorithm 2", "shadow": "Shadow"}
    keys = {"accuracy": "accuracy", "f1": "F1"}
    columns = (
        *_SETTING[1:],
        Column("region", "Region"),
        *(
            Column(f"{source}_{key}", f"{name}: {heading}", numbers.score, NOT_TESTED)
            for source, name in sources.items()
            for key, heading in keys.items()
        ),
    )
    rows = [
        [
            point.mechanism,
            point.noise,
            region,
            *(_task(point, region, key) for key in keys),
            *(_attack_cell(point, each, key, region) for each in ("gap", "shadow") for key in keys),
        ]
        for point in points
        for region in point.summaries[0]["dataset"]["regions"]
    ]
    number = _NUMBER[dataset]
    title = f"Table {number}: the attacks in each region of {dataset}"
    return Table(f"paper_table_{number}", title, columns, rows, describe_intervals(points))


def _task(point: Point, region: str, key: str) -> Estimate | Mark | None:
    if any(region in hidden_in(each).regions for each in point.summaries):
        return HIDDEN
    return point.measure(lambda each: estimate(each["utility"]["regions"].get(region, {}), key))


def _published_budgets() -> Table:
    columns = (
        Column("dataset", "For our"),
        Column("noise_multiplier", "Noise", numbers.general),
        Column("published_epsilon", "Paper's ε", numbers.general),
        Column("published_rdp", "Paper's “RDP”", "{:.2f}".format),
        Column("least_epsilon", "Least ε at that order", "{:.2f}".format),
        Column("implied_delta", "δ that fits both", "{:.4f}".format),
        Column("restated_epsilon", "ε at δ = 1e-5 then", "{:.2f}".format),
    )
    rows = [
        [
            dataset,
            noise,
            spent,
            order,
            paper.least_epsilon(order),
            paper.implied_delta(order, spent),
            paper.restated_epsilon(order, spent),
        ]
        for dataset, table in paper_published.TABLE_3.items()
        for noise, (_, _, (_, spent), (_, order)) in table.items()
    ]
    note = (
        "An inference from the published numbers alone, if “RDP” is the mean best Rényi order. "
        f"Algorithm 1 as written adds noise of {paper.algorithm_1_noise():.3f} sensitivities "
        "whatever its ε, and clips nothing. With clipping, that noise would give "
        f"ε = {numbers.epsilon(paper.algorithm_1_epsilon())} after {paper_published.ROUNDS} rounds."
    )
    return Table("paper_budgets", "The paper's own ε, read again", columns, rows, note)


def _intervals(datasets: dict[str, list[Point]]) -> str:
    return describe_intervals([point for points in datasets.values() for point in points])
