"""A run's tables. Every number is the summary's, and a table with no rows is left out."""

import math
from collections.abc import Sequence

from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.run import attack_tables
from fedpriv.report.run.own_models import own_models_table
from fedpriv.report.run.usefulness import groups_table, scores_table
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.names import EVERYONE
from fedpriv.report.toolkit.table import HIDDEN, ReportTable, TableColumn, row_of
from fedpriv.report.wording import WITHOUT_AGGREGATION
from fedpriv.runs.results import Privacy, RegionPrivacy, Summary, UtilityScores

_EPSILON = TableColumn("epsilon", "ε", numbers.epsilon)


def main_tables(summary: Summary) -> list[ReportTable]:
    compared = summary.baselines.judged if summary.baselines else None
    found = [scores_table(summary.utility), groups_table(summary.utility, compared)]
    found.append(own_models_table(summary))
    found += attack_tables.main_tables(summary)
    return [table for table in found if table.rows]


def checking_tables(summary: Summary) -> list[ReportTable]:
    protected = any(each.epsilon is not None for each in summary.privacy.regions.values())
    found = [*([_accounting(summary)] if protected else []), attack_tables.controls(summary)]
    return [table for table in found if table.rows]


def detail_tables(summary: Summary) -> list[ReportTable]:
    found = [*attack_tables.detail_tables(summary), _rounds(summary)]
    return [table for table in found if table.rows]


def regions_table(summary: Summary) -> ReportTable:
    """Return a row of all regions together, with the worst region's ε, and one of each."""
    utility, privacy, metric = summary.utility, summary.privacy, summary.utility.metric
    baselines = summary.baselines.judged if summary.baselines else None
    usual = ("r2", "rmse", "mae") if METRICS[metric].for_regression else ("accuracy", "f1", "auc")
    others = [name for name in METRICS if name in usual and name != metric]
    sizes = {name: each.train for name, each in summary.dataset.regions.items()}
    ways = ("alone", "pooled") if baselines else ()
    hidden = {*hidden_in(summary).regions, *[EVERYONE] * hidden_in(summary).total}

    def scores(name: str, own: UtilityScores | None) -> Sequence[object]:
        found: list[float | None] = [None] * (2 + len(others))
        if own:
            found = [own.of(metric), own.constant_of(metric), *map(own.of, others)]
        if baselines:
            other = baselines.overall if own is utility else baselines.regions.get(name)
            found += [other.alone, other.pooled] if other else [None, None]
        return [HIDDEN] * len(found) if name in hidden else found

    spending = [_EPSILON, WITHOUT_AGGREGATION] if privacy.colluders else [_EPSILON]

    def epsilons(spent: Privacy | RegionPrivacy) -> list[float]:
        return [_epsilons(spent)[column.key] for column in spending]

    rows = [[EVERYONE, *epsilons(privacy), *scores(EVERYONE, utility), None, sum(sizes.values())]]
    for name, spent in privacy.regions.items():
        own = scores(name, utility.regions.get(name))
        rows.append([name, *epsilons(spent), *own, spent.noise_multiplier, sizes[name]])
    columns = (
        TableColumn("region", "Region"),
        *spending,
        TableColumn(metric, METRICS[metric].title, numbers.measure),
        TableColumn(f"majority_{metric}", "Blind guess", numbers.measure),
        *(
            TableColumn(name, METRICS[name].title, numbers.measure, brief=not (ways and at))
            for at, name in enumerate(others)
        ),
        *(TableColumn(f"{way}_{metric}", way.capitalize(), numbers.measure) for way in ways),
        TableColumn("noise_multiplier", "Noise", numbers.general, missing=""),
        TableColumn("train_rows", "Rows", numbers.count, brief=not ways),
    )
    note = _regions_note(summary)
    return ReportTable("regions", "Utility and privacy", columns, rows, note, has_total=True)


def _regions_note(summary: Summary) -> str:
    privacy, hidden = summary.privacy, hidden_in(summary)
    metric = summary.utility.metric
    guess = "the average" if METRICS[metric].for_regression else "the commonest answer"
    notes = [f"Scores are on unseen records. A blind guess is always {guess}."]
    if summary.utility.score is None and not hidden.total:
        notes = [f"{METRICS[metric].title} was not measured: this copy holds no test records."]
    if hidden.regions:
        notes.append("Hidden scores could show people's answers; summary.json has them.")
    if baselines := summary.baselines:
        notes.append(
            "Alone is a strong model of a region's own records, and Pooled one of all records."
        )
        notes.append(baselines.note)
    if privacy.epsilon is not None:
        notes.append(
            f"ε is at δ = {numbers.delta(privacy.delta)}, for {privacy.unit} {privacy.neighbours}, "
            "over all rounds. The overall ε is the worst region's."
        )
    if privacy.colluders:
        notes.append("Unmasked is the ε that is left if the sharing of the noise fails.")
    return " ".join(notes)


def _epsilons(spent: Privacy | RegionPrivacy) -> dict[str, float]:
    """Return both ε, infinite without a guarantee: a spreadsheet would read an empty cell as 0."""
    both = {key: getattr(spent, key) for key in ("epsilon", "epsilon_without_aggregation")}
    return {key: math.inf if each is None else each for key, each in both.items()}


def _accounting(summary: Summary) -> ReportTable:
    """Return all that a second accountant needs."""
    columns: tuple[TableColumn, ...] = (
        TableColumn("region", "Region"),
        _EPSILON,
        TableColumn("epsilon_rdp", "ε by RDP", numbers.epsilon),
        TableColumn("rdp_order", "RDP order", numbers.general),
        TableColumn("noise_multiplier", "Noise", numbers.general),
        TableColumn("clip_norm", "Clip norm", numbers.general),
        TableColumn("sample_rate", "Sample rate", numbers.general),
        TableColumn("steps", "Steps", numbers.count),
        TableColumn("rounds", "Rounds", numbers.count),
    )
    note = (
        "ε comes from the privacy loss distribution. Rényi accounting (RDP) gives a looser bound, "
        "at the order shown. A region's rounds are those it was asked for, answered or not."
    )
    if summary.privacy.colluders:
        columns += (WITHOUT_AGGREGATION,)
        note += " The noise is that of the honest regions' sum."
    if any(each.counting_rounds for each in summary.privacy.regions.values()):
        columns += (TableColumn("counting_noise_multiplier", "Noise of counts", numbers.general),)
        note += " One round sent noisy counts, which add one Gaussian release to the steps."
    rows = [
        row_of(each, columns, region=name, **_epsilons(each))
        for name, each in summary.privacy.regions.items()
    ]
    return ReportTable("accounting", "Privacy accounting", columns, rows, note)


def _rounds(summary: Summary) -> ReportTable:
    utility, found = summary.utility, summary.utility.by_round
    curves: dict[MetricName, tuple[float, ...]] = {}
    if found:
        curves = {"accuracy": found.accuracy, "f1": found.f1, utility.metric: utility.curve}
    curves = {name: curve for name, curve in curves.items() if curve}
    columns = [TableColumn("round", "Round", numbers.count)]
    columns += [TableColumn(name, METRICS[name].title, numbers.measure) for name in curves]
    rows = [[number, *each] for number, each in enumerate(zip(*curves.values(), strict=True))]
    return ReportTable("rounds", "Scores after each round", columns, rows)
