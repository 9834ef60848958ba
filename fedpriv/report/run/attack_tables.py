"""The tables of a run's attacks. That of an attack which was not asked for has no rows."""

from fedpriv.attacks.audit.result import Audit
from fedpriv.attacks.membership.result import BoundedScores, Membership
from fedpriv.attacks.results import (
    Attribute,
    Inconsistency,
    Inversion,
    SkippedLeakage,
    TrapReconstruction,
)
from fedpriv.core.result import Finding
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.findings import findings, tested
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.table import HIDDEN, NOT_TESTED, ReportTable, TableColumn, row_of
from fedpriv.report.wording import TRICKS
from fedpriv.runs.results import Summary

_WHO = (TableColumn("attack", "Attack"), TableColumn("observer", "Observer"))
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
    passive = (_membership, _inversion, _attribute)
    active = (_trap_reconstruction, _hidden_column, _inconsistency)
    return [table for make in (*passive, *active, _audit, _leakage) if (table := make(summary))]


def detail_tables(summary: Summary) -> list[ReportTable]:
    makers = (_membership_by_region, _inversion_by_column, _attribute_by_column)
    return [make(summary) for make in makers]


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


def controls(summary: Summary) -> ReportTable:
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
