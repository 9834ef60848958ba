"""A run's tables. Every number is the summary's, and a table with no rows is left out."""

import math
from collections.abc import Sequence

from fedpriv.attacks.audit.result import Audit
from fedpriv.attacks.membership.result import BoundedScores, Membership
from fedpriv.attacks.results import Attribute, InferredColumn, Inversion, SkippedLeakage
from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.core.result import Estimate, Finding, estimate
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.run import malicious
from fedpriv.report.run.usefulness import groups_table, scores_table
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.names import EVERYONE
from fedpriv.report.toolkit.table import HIDDEN, NOT_TESTED, ReportTable, TableColumn
from fedpriv.report.wording import WITHOUT_AGGREGATION, findings, tested
from fedpriv.runs.results import Privacy, RegionPrivacy, Summary, UtilityScores

_WHO = (TableColumn("attack", "Attack"), TableColumn("observer", "Observer"))
_MEMBERSHIP = (
    TableColumn("auc", "AUC", numbers.score, NOT_TESTED),
    TableColumn("auc_bound", "Proven limit", numbers.score_limit, "none"),
    TableColumn("tpr_at_1pct_fpr", "Found at 1% false alarms", numbers.percent, "too few rows"),
    TableColumn("tpr_at_1pct_fpr_bound", "Proven limit", numbers.percent_limit, "none"),
    TableColumn("accuracy", "Accuracy", numbers.score, brief=False),
    TableColumn("f1", "F1", numbers.score, brief=False),
    TableColumn("advantage", None),
    TableColumn("tpr_at_0.1pct_fpr", None),
    TableColumn("members", None),
    TableColumn("non_members", None),
)
_ATTRIBUTE = (
    TableColumn("column", "Column"),
    TableColumn("member_accuracy", "Right for members", numbers.percent, NOT_TESTED),
    TableColumn("non_member_accuracy", "For outsiders", numbers.percent),
    TableColumn("baseline_accuracy", "Without the model", numbers.percent),
    TableColumn("advantage", "Leak", numbers.percent),
)
_BLANKS = [""] * (len(_MEMBERSHIP) - 1)


def main_tables(summary: Summary) -> list[ReportTable]:
    compared = summary.baselines.judged if summary.baselines else None
    found = [scores_table(summary.utility), groups_table(summary.utility, compared)]
    active = (
        malicious.reconstruction_table,
        malicious.hidden_column_table,
        malicious.inconsistency_table,
    )
    makers = (_membership, _inversion, _attribute, *active, _audit, _leakage)
    return [
        table for table in (*found, *(make(summary) for make in makers)) if table and table.rows
    ]


def checking_tables(summary: Summary) -> list[ReportTable]:
    protected = any(each.epsilon is not None for each in summary.privacy.regions.values())
    found = [*([_accounting(summary)] if protected else []), _controls(summary)]
    return [table for table in found if table.rows]


def detail_tables(summary: Summary) -> list[ReportTable]:
    makers = (_membership_by_region, _inversion_by_column, _attribute_by_column, _rounds)
    return [table for make in makers if (table := make(summary)).rows]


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

    def epsilons(spent: Privacy | RegionPrivacy) -> list[float]:
        both = spent.epsilon, spent.epsilon_without_aggregation
        return list(map(_spent, both[: 1 + len(alone)]))

    alone = [WITHOUT_AGGREGATION] if privacy.colluders else []
    rows = [[EVERYONE, *epsilons(privacy), *scores(EVERYONE, utility), None, sum(sizes.values())]]
    for name, spent in privacy.regions.items():
        own = scores(name, utility.regions.get(name))
        rows.append([name, *epsilons(spent), *own, spent.noise_multiplier, sizes[name]])
    columns = (
        TableColumn("region", "Region"),
        TableColumn("epsilon", "ε", numbers.epsilon),
        *alone,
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


def _spent(epsilon: float | None) -> float:
    """Return ε, or infinity without a guarantee: a spreadsheet would read an empty cell as 0."""
    return math.inf if epsilon is None else epsilon


def _accounting(summary: Summary) -> ReportTable:
    """Return all that a second accountant needs."""
    columns: tuple[TableColumn, ...] = (
        TableColumn("region", "Region"),
        TableColumn("epsilon", "ε", numbers.epsilon),
        TableColumn("epsilon_rdp", "ε by RDP", numbers.epsilon),
        TableColumn("rdp_order", "RDP order", numbers.general),
        TableColumn("noise_multiplier", "Noise", numbers.general),
        TableColumn("clip_norm", "Clip norm", numbers.general),
        TableColumn("sample_rate", "Sample rate", numbers.general),
        TableColumn("steps", "Steps", numbers.count),
        TableColumn("rounds", "Rounds", numbers.count),
    )
    rows = [
        [
            *(name, _spent(each.epsilon), each.epsilon_rdp, each.rdp_order, each.noise_multiplier),
            *(each.clip_norm, each.sample_rate, each.steps, each.rounds),
        ]
        for name, each in summary.privacy.regions.items()
    ]
    note = (
        "ε comes from the privacy loss distribution. Rényi accounting (RDP) gives a looser bound, "
        "at the order shown. A region's rounds are those it was asked for, answered or not."
    )
    spent = summary.privacy.regions.values()
    if summary.privacy.colluders:
        columns += (WITHOUT_AGGREGATION,)
        for row, each in zip(rows, spent, strict=True):
            row.append(_spent(each.epsilon_without_aggregation))
        note += " The noise is that of the honest regions' sum."
    if any(each.counting_rounds for each in spent):
        columns += (TableColumn("counting_noise_multiplier", "Noise of counts", numbers.general),)
        for row, each in zip(rows, spent, strict=True):
            row.append(each.counting_noise_multiplier)
        note += " One round counted: it is one more Gaussian, beside the steps."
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


def _absent(result: Finding, cells: int) -> list[object]:
    """Return the cells of an attack that was skipped, or whose figures are hidden."""
    return [HIDDEN if result.ran else None] * cells


def _membership(summary: Summary) -> ReportTable:
    rows = [
        [attack, one.observer, *_membership_cells(one)]
        if isinstance(one, Membership)
        else [attack, one.observer, *_absent(one, 1), *_BLANKS]
        for attack, one in findings(summary, kind="membership")
    ]
    note = (
        "Members against as many outsiders, with 95% ranges. AUC is how often the attack tells a "
        "member from an outsider. Guessing gives AUC 0.5 and finds 1%. An attack that finds "
        "nothing proves nothing."
    )
    if any(one.bound for one in tested(Membership, summary)):
        note += " A figure comes from a sample, so chance can put it a little above its limit."
    title = "Membership attacks: was this record in the data?"
    return ReportTable("membership", title, (*_WHO, *_MEMBERSHIP), rows, note)


def _membership_cells(one: BoundedScores) -> list[object]:
    return [
        *(one.auc_estimate, one.bound and one.bound.auc),
        *(one.tpr_estimate, one.bound and one.bound.tpr_at_1pct_fpr),
        *(one.accuracy, one.f1, estimate(one.advantage, one.advantage_interval)),
        estimate(one.tpr_at_01pct_fpr, one.tpr_at_01pct_fpr_interval),
        *(one.members, one.non_members),
    ]


def _membership_by_region(summary: Summary) -> ReportTable:
    rows = []
    for observer, best in summary.strongest.items():
        for region in summary.dataset.regions:
            if shown := best.result.regions.get(region):
                rows.append([region, observer, best.quoted, *_membership_cells(shown)])
            elif region in hidden_in(summary).attack_regions.get(best.quoted, ()):
                rows.append([region, observer, best.quoted, HIDDEN, *_BLANKS])
    columns = (TableColumn("region", "Region"), *reversed(_WHO), *_MEMBERSHIP)
    title = "Each observer's clearest membership attack, by region"
    return ReportTable("membership_by_region", title, columns, rows)


def _controls(summary: Summary) -> ReportTable:
    rows = [
        [
            *(attack, one.observer, one.controls.shuffled.auc_estimate),
            *(one.controls.known_leak.auc_estimate, one.ties.identical_share, one.members),
            *(one.auc, one.ties.auc_ceiling, one.ties.auc_without_twins),
        ]
        for attack, one in findings(summary)
        if isinstance(one, Membership)
    ]
    columns = (
        *_WHO,
        TableColumn("shuffled_auc", "AUC, membership shuffled", numbers.score),
        TableColumn("known_leak_auc", "AUC, known leak", numbers.score, NOT_TESTED),
        TableColumn("identical_share", "Rows with a twin", numbers.percent),
        TableColumn("members", "Members scored", numbers.count),
        TableColumn("auc", "AUC", numbers.score),
        TableColumn("auc_ceiling", "Most that twins allow", numbers.score),
        TableColumn("auc_without_twins", "AUC without twins", numbers.score),
    )
    note = (
        "A sound attack reads 0.5 when membership is shuffled, and well above it on a training "
        "that is known to leak. Identical rows cannot be told apart by any attack."
    )
    return ReportTable("controls", "Controls: do the attacks work?", columns, rows, note)


def _inversion(summary: Summary) -> ReportTable:
    columns = (
        TableColumn("observer", "Observer"),
        TableColumn("update", "Update attacked"),
        TableColumn("cell_accuracy", "Cells right", numbers.percent, NOT_TESTED),
        TableColumn("baseline_accuracy", "Without the update", numbers.percent),
        TableColumn("row_accuracy", "Whole rows right", numbers.percent),
        TableColumn("control_accuracy", "Control: no noise", numbers.percent),
        TableColumn("label_accuracy", "Labels right", numbers.percent, brief=False),
        TableColumn("confident_share", "Cells it is sure of", numbers.percent, brief=False),
        TableColumn("confident_accuracy", "Of those, right", numbers.percent, brief=False),
    )
    rows = [
        [
            *(one.observer, _update_attacked(one)),
            Estimate(one.cell_accuracy, *one.cell_accuracy_interval),
            Estimate(one.baseline_accuracy, *one.baseline_accuracy_interval),
            Estimate(one.row_accuracy, *one.row_accuracy_interval),
            one.control_accuracy,
            Estimate(one.label_accuracy, *one.label_accuracy_interval),
            *(one.confident_share, one.confident_accuracy),
        ]
        if isinstance(one, Inversion)
        else [one.observer, None, *_absent(one, len(columns) - 2)]
        for _, one in findings(summary, kind="inversion")
    ]
    return ReportTable(
        "inversion", "Inversion: can records be rebuilt from an update?", columns, rows
    )


def _update_attacked(result: Inversion) -> str:
    return "worst-case replay" if result.replay else "saved round"


def _inversion_by_column(summary: Summary) -> ReportTable:
    rows = []
    for one in tested(Inversion, summary):
        for name, each in one.columns.items():
            right = Estimate(each.accuracy, *each.accuracy_interval)
            rows.append([name, _update_attacked(one), right, each.baseline_accuracy])
    columns = (
        TableColumn("column", "Column"),
        TableColumn("update", "Update attacked"),
        TableColumn("accuracy", "Cells right", numbers.percent),
        TableColumn("baseline_accuracy", "Without the update", numbers.percent),
    )
    return ReportTable("inversion_by_column", "Inversion, by column", columns, rows)


def _attribute(summary: Summary) -> ReportTable:
    rows = [
        _attribute_row(one.column, one) if isinstance(one, Attribute) else [None, *_absent(one, 4)]
        for _, one in findings(summary, kind="attribute")
    ]
    note = "The leak is how much more the final model helps with members than with outsiders."
    title = "Attribute inference: can a hidden column be guessed?"
    return ReportTable("attribute", title, _ATTRIBUTE, rows, note)


def _attribute_by_column(summary: Summary) -> ReportTable:
    found = [pair for one in tested(Attribute, summary) for pair in one.columns.items()]
    rows = [_attribute_row(name, scores) for name, scores in found]
    return ReportTable("attribute_by_column", "Attribute inference, by column", _ATTRIBUTE, rows)


def _attribute_row(name: str, one: InferredColumn) -> list[object]:
    return [
        name,
        Estimate(one.member_accuracy, *one.member_accuracy_interval),
        Estimate(one.non_member_accuracy, *one.non_member_accuracy_interval),
        Estimate(one.baseline_accuracy, *one.baseline_accuracy_interval),
        Estimate(one.advantage, *one.advantage_interval),
    ]


def _audit(summary: Summary) -> ReportTable:
    rows = [
        [
            *(one.observer, one.epsilon_lower_bound, one.epsilon_lower_bound_gaussian),
            *(one.claimed_epsilon, "REFUTED" if one.refuted else "not refuted"),
        ]
        if isinstance(one, Audit)
        else [one.observer, None, None, summary.privacy.epsilon, None]
        for _, one in findings(summary, kind="canary")
    ]
    columns = (
        TableColumn("observer", "Observer"),
        TableColumn("epsilon_lower_bound", "ε is at least", numbers.general, NOT_TESTED),
        TableColumn("epsilon_lower_bound_gaussian", "If the curve is Gaussian", numbers.general),
        TableColumn("claimed_epsilon", "Claimed ε", numbers.epsilon, "no guarantee"),
        TableColumn("claim", "The claim is"),
    )
    note = "Lower bounds at 95% confidence. An audit can refute a claim, and never confirm one."
    return ReportTable("audit", "Canary audit: does the claimed ε hold up?", columns, rows, note)


def _leakage(summary: Summary) -> ReportTable | None:
    if not (leakage := summary.leakage):
        return None
    columns = (
        TableColumn("observer", "Observer"),
        TableColumn("lower_bound", "Measured: at least", numbers.score, NOT_TESTED),
        TableColumn("upper_bound", "At most", numbers.score_limit),
        TableColumn(
            "lower_guessing_accuracy", "Guesses right: at least", numbers.percent, NOT_TESTED
        ),
        TableColumn("upper_guessing_accuracy", "At most", numbers.percent_limit),
        TableColumn("basis", "The limit is"),
    )
    rows, reasons = [], []
    for observer, one in leakage.observers.items():
        if isinstance(one, SkippedLeakage):
            least, right = None, None
            reasons.append(one.skipped)
        else:
            least, right = one.lower_bound, one.lower_guessing_accuracy
        most_right = one.upper_guessing_accuracy
        rows.append([observer, least, one.upper_bound, right, most_right, one.basis])
    note = (
        f"Leakage runs from 0 to {numbers.score(leakage.maximum)}, and these trials can show "
        f"at most {numbers.score(leakage.ceiling)}. {leakage.knowledge}"
    )
    title = "Bayesian leakage: how far does a belief about one record move?"
    return ReportTable("leakage", title, columns, rows, " Not tested: ".join([note, *reasons]))
