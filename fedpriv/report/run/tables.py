"""A run's tables. Every number is the summary's, and a table with no rows is left out."""

import math
from collections.abc import Sequence

from fedpriv.attacks.audit.result import Audit
from fedpriv.attacks.membership.result import BoundedScores, Membership
from fedpriv.attacks.results import (
    Attribute,
    Inconsistency,
    Inversion,
    SkippedLeakage,
    TrapReconstruction,
)
from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.core.result import Finding
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.run.own_models import own_models_table
from fedpriv.report.run.usefulness import groups_table, scores_table
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.names import EVERYONE
from fedpriv.report.toolkit.table import HIDDEN, NOT_TESTED, ReportTable, TableColumn, row_of
from fedpriv.report.wording import TRICKS, WITHOUT_AGGREGATION, findings, tested
from fedpriv.runs.results import Privacy, RegionPrivacy, Summary, UtilityScores

_WHO = (TableColumn("attack", "Attack"), TableColumn("observer", "Observer"))
_EPSILON = TableColumn("epsilon", "ε", numbers.epsilon)
AGAINST_LIMITS = (
    TableColumn("auc", "AUC", numbers.score, NOT_TESTED),
    TableColumn("auc_bound", "Proven limit", numbers.score_limit, "none"),
    TableColumn("tpr_at_1pct_fpr", "Found at 1% false alarms", numbers.percent, "too few rows"),
    TableColumn("tpr_at_1pct_fpr_bound", "Proven limit", numbers.percent_limit, "none"),
)
_MEMBERSHIP = (
    *AGAINST_LIMITS,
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
_NOT_FOR_RARE = dict.fromkeys(("control_accuracy", "confident_share", "confident_accuracy"), "")
_UPDATE = {True: "worst-case replay", False: "saved round"}  # by whether it is a replay
_BLANKS = [""] * (len(_MEMBERSHIP) - 1)


def main_tables(summary: Summary) -> list[ReportTable]:
    compared = summary.baselines.judged if summary.baselines else None
    found = [scores_table(summary.utility), groups_table(summary.utility, compared)]
    found.append(own_models_table(summary))
    passive = (_membership, _inversion, _attribute)
    active = (_trap_reconstruction, _hidden_column, _inconsistency)
    found += [table for make in (*passive, *active, _audit, _leakage) if (table := make(summary))]
    return [table for table in found if table.rows]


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
    auc, found = (one.bound.auc, one.bound.tpr_at_1pct_fpr) if one.bound else (None, None)
    return row_of(one, _MEMBERSHIP, auc_bound=auc, tpr_at_1pct_fpr_bound=found)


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
        "that is known to leak. Twins are identical rows, which no attack can tell apart."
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
        row_of(one, columns, update=_UPDATE[one.replay])
        if isinstance(one, Inversion)
        else [one.observer, None, *_absent(one, len(columns) - 2)]
        for _, one in findings(summary, kind="inversion")
    ]
    rows += [
        row_of(one.rare_rows, columns, observer=one.observer, update="rare rows", **_NOT_FOR_RARE)
        for one in tested(Inversion, summary)
        if one.rare_rows
    ]
    note = "A cell is one value of one record."
    if any(one.control_accuracy is not None for one in tested(Inversion, summary)):
        note += " The control is the same attack on a step without noise: it should be high."
    if any(one.rare_rows for one in tested(Inversion, summary)):
        note += " Rare rows have a value that hardly anyone shares, and come from the saved rounds."
    title = "Inversion: can records be rebuilt from an update?"
    return ReportTable("inversion", title, columns, rows, note)


def _inversion_by_column(summary: Summary) -> ReportTable:
    columns = (
        TableColumn("column", "Column"),
        TableColumn("update", "Update attacked"),
        TableColumn("accuracy", "Cells right", numbers.percent),
        TableColumn("baseline_accuracy", "Without the update", numbers.percent),
    )
    rows = [
        row_of(each, columns, column=name, update=_UPDATE[one.replay])
        for one in tested(Inversion, summary)[:1]
        for name, each in one.columns.items()
    ]
    return ReportTable("inversion_by_column", "Inversion, by column", columns, rows)


def _attribute(summary: Summary) -> ReportTable:
    rows = [
        row_of(one, _ATTRIBUTE) if isinstance(one, Attribute) else [None, *_absent(one, 4)]
        for _, one in findings(summary, kind="attribute")
    ]
    note = "The leak is how much more the final model helps with members than with outsiders."
    title = "Attribute inference: can a hidden column be guessed?"
    return ReportTable("attribute", title, _ATTRIBUTE, rows, note)


def _attribute_by_column(summary: Summary) -> ReportTable:
    found = [pair for one in tested(Attribute, summary) for pair in one.columns.items()]
    rows = [row_of(scores, _ATTRIBUTE, column=name) for name, scores in found]
    return ReportTable("attribute_by_column", "Attribute inference, by column", _ATTRIBUTE, rows)


def _trap_reconstruction(summary: Summary) -> ReportTable:
    columns = (
        TableColumn("rows_right", "Whole rows right", numbers.count, NOT_TESTED),
        TableColumn("member_share", "Of the members", numbers.percent),
        TableColumn("chance_share", "Of held-out rows", numbers.percent),
        TableColumn("sure_rows", "Sure of", numbers.count),
        TableColumn("sure_right", "Of those, right", numbers.count),
        TableColumn("control_rows", "Control: no noise", numbers.count, brief=False),
    )
    rows = [
        row_of(one, columns)
        if isinstance(one, TrapReconstruction)
        else [*_absent(one, 1), *[""] * (len(columns) - 1)]
        for _, one in findings(summary, kind="trap_reconstruction")
    ]
    note = (
        "Held-out rows were not trained on, so they show what comes back by chance. The control "
        "is the same attack on one region, without noise."
    )
    title = "Traps: can a malicious server rebuild whole records?"
    return ReportTable("trap_reconstruction", title, columns, rows, note)


def _hidden_column(summary: Summary) -> ReportTable:
    columns = (
        TableColumn("column", "Column"),
        TableColumn("member_accuracy", "Right for members", numbers.percent),
        TableColumn("non_member_accuracy", "For outsiders", numbers.percent),
        TableColumn("baseline_accuracy", "Commonest value", numbers.percent),
    )
    found = [one.hidden_column for one in tested(TrapReconstruction, summary)]
    rows = [row_of(read, columns) for read in found if read]
    title = "Traps: can it read a named record's hidden column?"
    return ReportTable("trap_hidden_column", title, columns, rows)


def _inconsistency(summary: Summary) -> ReportTable:
    columns = (
        TableColumn("trick", "The other regions get"),
        TableColumn("part", "One region's part of the sum", numbers.percent, "no sum"),
        TableColumn("outcome", "Outcome"),
    )
    rows: list[list[object]] = []
    for one in tested(Inconsistency, summary):
        rows.append(["the same (control)", one.honest, ""])
        for each in one.attempts:
            outcome = "Singled out." if each.singled_out else "Not singled out."
            rows.append([TRICKS[each.trick], each.part, each.stopped or outcome])
    title = "Inconsistency: can a malicious server single out a region?"
    return ReportTable("inconsistency", title, columns, rows)


def _audit(summary: Summary) -> ReportTable:
    columns = (
        TableColumn("observer", "Observer"),
        TableColumn("epsilon_lower_bound", "ε is at least", numbers.general, NOT_TESTED),
        TableColumn("epsilon_lower_bound_gaussian", "If the curve is Gaussian", numbers.general),
        TableColumn("claimed_epsilon", "Claimed ε", numbers.epsilon, "no guarantee"),
        TableColumn("claim", "The claim is"),
    )
    rows = [
        row_of(one, columns, claim="REFUTED" if one.refuted else "not refuted")
        if isinstance(one, Audit)
        else [one.observer, None, None, summary.privacy.epsilon, None]
        for _, one in findings(summary, kind="canary")
    ]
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
        unmeasured = {}
        if isinstance(one, SkippedLeakage):
            unmeasured = dict.fromkeys(("lower_bound", "lower_guessing_accuracy"))
            reasons.append(one.skipped)
        rows.append(row_of(one, columns, observer=observer, **unmeasured))
    note = (
        f"Leakage runs from 0 to {numbers.score(leakage.maximum)}, and these trials can show "
        f"at most {numbers.score(leakage.ceiling)}. {leakage.knowledge}"
    )
    title = "Bayesian leakage: how far does a belief about one record move?"
    return ReportTable("leakage", title, columns, rows, " Not tested: ".join([note, *reasons]))
