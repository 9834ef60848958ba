"""Words and tables for the rows that a malicious server rebuilt, and the sums that it opened."""

from fedpriv.attacks.results import Inconsistency, TrapReconstruction, Trick
from fedpriv.core.result import Estimate
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import count, in_hundred
from fedpriv.report.toolkit.table import HIDDEN, NOT_TESTED, ReportTable, TableColumn
from fedpriv.report.wording import NOT_SAFE, findings, tested
from fedpriv.runs.results import Summary

_TRICKS: dict[Trick, str] = {
    "models": "other models",
    "learning_rates": "other learning rates",
    "steps": "other steps and batches",
}


def rebuilt(result: TrapReconstruction) -> str:
    text = f"Traps rebuilt whole records no better than guessing. {NOT_SAFE}"
    if result.rebuilt:
        text = (
            f"Traps rebuilt {count(result.rows_right)} whole records from rounds of real size. "
            f"Of the {count(result.sure_rows)} that the attacker was sure of, "
            f"{count(result.sure_right)} were right."
        )
    if (read := result.hidden_column) and read.leak:
        text += (
            f" Traps read the column “{read.column}” for {in_hundred(read.member_accuracy)} of 100 "
            f"named records; guessing gets {in_hundred(read.baseline_accuracy)}."
        )
    return text


def singled_out(result: Inconsistency) -> str:
    said = []
    if worked := [_TRICKS[each.trick] for each in result.attempts if each.singled_out]:
        said.append(f"It singled out one region's update by sending {numbers.listing(worked)}.")
    if stopped := [_TRICKS[each.trick] for each in result.attempts if each.stopped]:
        said.append(f"The protocol stopped it from doing so with {numbers.listing(stopped)}.")
    if not worked:
        said[-1:] = ["It did not single out a region's update.", *said[-1:]]
    return " ".join(said)


def reconstruction_table(summary: Summary) -> ReportTable:
    columns = (
        TableColumn("rows_right", "Whole rows right", count, NOT_TESTED),
        TableColumn("member_share", "Of the members", numbers.percent),
        TableColumn("chance_share", "Of held-out rows", numbers.percent),
        TableColumn("sure_rows", "Sure of", count),
        TableColumn("sure_right", "Of those, right", count),
        TableColumn("control_rows", "Control: no noise", count, brief=False),
    )
    rows: list[list[object]] = [
        [
            one.rows_right,
            Estimate(one.member_share, *one.member_share_interval),
            Estimate(one.chance_share, *one.chance_share_interval),
            *(one.sure_rows, one.sure_right, one.control_rows),
        ]
        if isinstance(one, TrapReconstruction)
        else [HIDDEN if one.ran else None, *[""] * (len(columns) - 1)]
        for _, one in findings(summary, kind="trap_reconstruction")
    ]
    note = "Held-out rows come back by chance alone. The control attacks one region."
    title = "Traps: can a malicious server rebuild whole records?"
    return ReportTable("trap_reconstruction", title, columns, rows, note)


def hidden_column_table(summary: Summary) -> ReportTable:
    columns = (
        TableColumn("column", "Column"),
        TableColumn("member_accuracy", "Right for members", numbers.percent),
        TableColumn("non_member_accuracy", "For outsiders", numbers.percent),
        TableColumn("baseline_accuracy", "Commonest value", numbers.percent),
    )
    rows = [
        [
            read.column,
            Estimate(read.member_accuracy, *read.member_accuracy_interval),
            Estimate(read.non_member_accuracy, *read.non_member_accuracy_interval),
            read.baseline_accuracy,
        ]
        for one in tested(TrapReconstruction, summary)
        if (read := one.hidden_column)
    ]
    title = "Traps: can it read a named record's hidden column?"
    return ReportTable("trap_hidden_column", title, columns, rows)


def inconsistency_table(summary: Summary) -> ReportTable:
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
            rows.append([_TRICKS[each.trick], each.part, each.stopped or outcome])
    title = "Inconsistency: can a malicious server single out a region?"
    return ReportTable("inconsistency", title, columns, rows)
