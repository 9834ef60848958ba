"""A run's tables. Every number is summary.json's, and a table with no rows is None."""

import math
from collections.abc import Sequence

from fedpriv.core.files import Json
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.findings import NOT_TESTED, Finding, estimate, findings, tested
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.names import EVERYONE
from fedpriv.report.toolkit.table import HIDDEN, Column, Mark, Table
from fedpriv.runs.measures.dispatch import contradicts
from fedpriv.runs.strongest import strongest


def regions_table(summary: Json) -> Table:
    """The first row is of all regions together, and its ε the worst region's."""
    utility, privacy = summary.get("utility") or {}, summary["privacy"]
    baselines, sizes = summary.get("baselines"), summary["dataset"]["regions"]
    ways = ("alone", "pooled") if baselines else ()
    hidden = {*hidden_in(summary).regions, *[EVERYONE] * hidden_in(summary).total}

    def row(name: str, rows: int, scores: Json, others: Json, spent: Json) -> list[object]:
        figures = [scores.get(key) for key in ("accuracy", "majority_accuracy", "f1", "auc")]
        figures += [others.get(way) for way in ways]
        return [
            name,
            finite_or_infinite(spent["epsilon"]),
            *([HIDDEN] * len(figures) if name in hidden else figures),
            spent.get("noise_multiplier"),
            rows,
        ]

    total = sum(size["train"] for size in sizes.values())
    rows = [row(EVERYONE, total, utility, baselines["overall"] if baselines else {}, privacy)]
    rows += [
        row(
            name,
            size["train"],
            utility.get("regions", {}).get(name, {}),
            baselines["regions"].get(name, {}) if baselines else {},
            privacy["regions"][name],
        )
        for name, size in sizes.items()
    ]
    columns = (
        Column("region", "Region"),
        Column("epsilon", "ε", numbers.epsilon),
        Column("accuracy", "Accuracy", numbers.score),
        Column("majority_accuracy", "Majority", numbers.score),
        Column("f1", "F1", numbers.score),
        Column("auc", "AUC", numbers.score, brief=not ways),
        *(Column(f"{way}_accuracy", way.capitalize(), numbers.score) for way in ways),
        Column("noise_multiplier", "Noise", numbers.general, missing=""),
        Column("train_rows", "Rows", numbers.count, brief=not ways),
    )
    return Table(
        "regions", "Utility and privacy", columns, rows, _regions_note(summary), has_total=True
    )


def _regions_note(summary: Json) -> str:
    privacy = summary["privacy"]
    hidden = hidden_in(summary)
    if (summary.get("utility") or {}).get("accuracy") is None and not hidden.total:
        notes = ["Accuracy was not measured: this copy of the run holds no test records."]
    else:
        notes = ["Scores are on held-out rows. Majority always guesses the commonest class."]
    if hidden.regions:
        notes.append("Hidden scores could show people's answers; summary.json has them.")
    if baselines := summary.get("baselines"):
        notes.append("Alone is a region's own model, and Pooled one trained on all rows together.")
        notes.append(baselines["note"])
    if privacy["epsilon"] is not None:
        notes.append(
            f"ε is at δ = {privacy['delta']:g}, for {privacy['unit']} {privacy['neighbours']}, "
            "over all rounds. The overall ε is the worst region's."
        )
    return " ".join(notes)


def accounting_table(summary: Json) -> Table:
    """All that a second accountant needs."""
    columns = (
        Column("region", "Region"),
        Column("epsilon", "ε", numbers.epsilon),
        Column("epsilon_rdp", "ε by RDP", numbers.epsilon),
        Column("rdp_order", "RDP order", numbers.general),
        Column("noise_multiplier", "Noise", numbers.general),
        Column("clip_norm", "Clip norm", numbers.general),
        Column("sample_rate", "Sample rate", numbers.general),
        Column("steps", "Steps", numbers.count),
        Column("rounds", "Rounds", numbers.count),
    )
    rows = [
        [name, finite_or_infinite(spent["epsilon"]), *(spent[each.key] for each in columns[2:])]
        for name, spent in summary["privacy"]["regions"].items()
    ]
    note = (
        "ε comes from the privacy loss distribution. Rényi accounting (RDP) gives a looser bound, "
        "at the order shown. A region's rounds are those it was asked for, answered or not."
    )
    return Table("accounting", "Privacy accounting", columns, rows, note)


def rounds_table(summary: Json) -> Table | None:
    if not (curves := (summary.get("utility") or {}).get("by_round")):
        return None
    columns = (
        Column("round", "Round", numbers.count),
        Column("accuracy", "Accuracy", numbers.score),
        Column("f1", "F1", numbers.score),
    )
    scores = zip(curves["accuracy"], curves["f1"], strict=True)
    rows = [[number, *pair] for number, pair in enumerate(scores)]
    return Table("rounds", "Scores after each round", columns, rows)


def finite_or_infinite(epsilon: float | None) -> float:
    """No guarantee is an infinite ε. An empty cell in a spreadsheet would count as 0."""
    return math.inf if epsilon is None else epsilon


_WHO = (Column("attack", "Attack"), Column("observer", "Observer"))
_MEMBERSHIP = (
    Column("auc", "AUC", numbers.score, NOT_TESTED),
    Column("auc_bound", "Proven limit", numbers.score_limit, "none"),
    Column("tpr_at_1pct_fpr", "Found at 1% false alarms", numbers.percent, "too few rows"),
    Column("tpr_at_1pct_fpr_bound", "Proven limit", numbers.percent_limit, "none"),
    Column("accuracy", "Accuracy", numbers.score, brief=False),
    Column("f1", "F1", numbers.score, brief=False),
    Column("advantage", None),
    Column("tpr_at_0.1pct_fpr", None),
    Column("members", None),
    Column("non_members", None),
)
_BLANKS = [""] * (len(_MEMBERSHIP) - 1)


def main_tables(summary: Json) -> list[Table]:
    makers = (membership_table, inversion_table, attribute_table, audit_table, leakage_table)
    return [table for make in makers if (table := make(summary))]


def detail_tables(summary: Json) -> list[Table]:
    makers = (membership_by_region_table, inversion_by_column_table, attribute_by_column_table)
    return [table for make in makers if (table := make(summary))]


def membership_table(summary: Json) -> Table | None:
    rows = [
        [finding.attack, finding.observer, *_membership_cells(finding.result)]
        for finding in findings(summary, "membership")
    ]
    note = (
        "Members against as many non-members, with 95% intervals. Guessing gives AUC 0.5 and "
        "finds 1%. An attack that finds nothing proves nothing."
    )
    title = "Membership attacks: was this person in the data?"
    return _table("membership", title, (*_WHO, *_MEMBERSHIP), rows, note)


def _membership_cells(result: Json) -> list[object]:
    if result.get("skipped"):
        return [_absent(result), *_BLANKS]
    bound = result.get("bound") or {}
    return [
        bound.get(key.removesuffix("_bound")) if key.endswith("_bound") else estimate(result, key)
        for key in (column.key for column in _MEMBERSHIP)
    ]


def membership_by_region_table(summary: Json) -> Table | None:
    rows = []
    for observer, best in strongest(summary["attacks"]).items():
        shown = best["result"].get("regions", {})
        hidden = hidden_in(summary).attack_regions.get(best["quoted"], ())
        for region in summary["dataset"]["regions"]:
            if region in shown:
                rows.append([region, observer, best["quoted"], *_membership_cells(shown[region])])
            elif region in hidden:
                rows.append([region, observer, best["quoted"], HIDDEN, *_BLANKS])
    columns = (Column("region", "Region"), *reversed(_WHO), *_MEMBERSHIP)
    title = "Each observer's strongest membership attack, by region"
    return _table("membership_by_region", title, columns, rows)


def controls_table(summary: Json) -> Table | None:
    rows = [
        [
            finding.attack,
            finding.observer,
            estimate(controls.get("shuffled", {}), "auc"),
            estimate(controls.get("known_leak", {}), "auc"),
            finding.result.get("ties", {}).get("identical_share"),
            finding.result.get("members"),
        ]
        for finding in tested(summary, "membership")
        if (controls := finding.result.get("controls"))
    ]
    columns = (
        *_WHO,
        Column("shuffled_auc", "AUC, membership shuffled", numbers.score),
        Column("known_leak_auc", "AUC, known leak", numbers.score, NOT_TESTED),
        Column("identical_share", "Rows with a twin", numbers.percent),
        Column("members", "Members scored", numbers.count),
    )
    note = (
        "A sound attack reads 0.5 when membership is shuffled, and well above it on a training "
        "that is known to leak. Identical rows cannot be told apart by any attack."
    )
    return _table("controls", "Controls: do the attacks work?", columns, rows, note)


def inversion_table(summary: Json) -> Table | None:
    columns = (
        Column("observer", "Observer"),
        Column("update", "Update attacked"),
        Column("cell_accuracy", "Cells right", numbers.percent, NOT_TESTED),
        Column("baseline_accuracy", "Without the update", numbers.percent),
        Column("row_accuracy", "Whole rows right", numbers.percent),
        Column("control_accuracy", "Control: no noise", numbers.percent),
        Column("label_accuracy", "Labels right", numbers.percent, brief=False),
        Column("confident_share", "Cells it is sure of", numbers.percent, brief=False),
        Column("confident_accuracy", "Of those, right", numbers.percent, brief=False),
    )
    rows = [
        [each.observer, update_attacked(each), *_cells(each.result, columns[2:])]
        for each in findings(summary, "inversion")
    ]
    return _table("inversion", "Inversion: can records be rebuilt from an update?", columns, rows)


def update_attacked(finding: Finding) -> str | None:
    if finding.skipped:
        return None
    return "worst-case replay" if finding.result["replay"] else "saved round"


def inversion_by_column_table(summary: Json) -> Table | None:
    rows = [
        [name, update_attacked(finding), estimate(scores, "accuracy"), scores["baseline_accuracy"]]
        for finding in tested(summary, "inversion")
        for name, scores in finding.result.get("columns", {}).items()
    ]
    columns = (
        Column("column", "Column"),
        Column("update", "Update attacked"),
        Column("accuracy", "Cells right", numbers.percent),
        Column("baseline_accuracy", "Without the update", numbers.percent),
    )
    return _table("inversion_by_column", "Inversion, by column", columns, rows)


_ATTRIBUTE = (
    Column("column", "Column"),
    Column("member_accuracy", "Right for members", numbers.percent, NOT_TESTED),
    Column("non_member_accuracy", "For outsiders", numbers.percent),
    Column("baseline_accuracy", "Without the model", numbers.percent),
    Column("advantage", "Leak", numbers.percent),
)


def attribute_table(summary: Json) -> Table | None:
    rows = [
        _attribute_row(each.result.get("column"), each.result)
        for each in findings(summary, "attribute")
    ]
    note = "The leak is how much more the final model helps with members than with outsiders."
    title = "Attribute inference: can a hidden column be guessed?"
    return _table("attribute", title, _ATTRIBUTE, rows, note)


def attribute_by_column_table(summary: Json) -> Table | None:
    rows = [
        _attribute_row(name, scores)
        for each in tested(summary, "attribute")
        for name, scores in each.result["columns"].items()
    ]
    return _table("attribute_by_column", "Attribute inference, by column", _ATTRIBUTE, rows)


def _attribute_row(name: str | None, scores: Json) -> list[object]:
    return [name, *_cells(scores, _ATTRIBUTE[1:])]


def _cells(result: Json, columns: Sequence[Column]) -> list[object]:
    return [estimate(result, column.key) or _absent(result) for column in columns]


def _absent(result: Json) -> Mark | None:
    return HIDDEN if result.get("hidden") else None


def audit_table(summary: Json) -> Table | None:
    rows = [
        [
            each.observer,
            each.result.get("epsilon_lower_bound"),
            each.result.get("epsilon_lower_bound_gaussian"),
            each.result.get("claimed_epsilon", summary["privacy"]["epsilon"]),
            None if each.skipped else "REFUTED" if contradicts(each.result) else "not refuted",
        ]
        for each in findings(summary, "canary")
    ]
    columns = (
        Column("observer", "Observer"),
        Column("epsilon_lower_bound", "ε is at least", numbers.general, NOT_TESTED),
        Column("epsilon_lower_bound_gaussian", "If the curve is Gaussian", numbers.general),
        Column("claimed_epsilon", "Claimed ε", numbers.epsilon, "no guarantee"),
        Column("claim", "The claim is"),
    )
    note = "Lower bounds at 95% confidence. An audit can refute a claim, and never confirm one."
    return _table("audit", "Canary audit: does the claimed ε hold up?", columns, rows, note)


def leakage_table(summary: Json) -> Table | None:
    if not (leakage := summary.get("leakage")):
        return None
    columns = (
        Column("observer", "Observer"),
        Column("lower_bound", "Measured: at least", numbers.score, NOT_TESTED),
        Column("upper_bound", "At most", numbers.score_limit),
        Column("lower_guessing_accuracy", "Guesses right: at least", numbers.percent, NOT_TESTED),
        Column("upper_guessing_accuracy", "At most", numbers.percent_limit),
        Column("basis", "The limit is"),
    )
    rows = [
        [observer, *(result.get(column.key) for column in columns[1:])]
        for observer, result in leakage["observers"].items()
    ]
    reasons = [each["skipped"] for each in leakage["observers"].values() if "skipped" in each]
    note = (
        f"Leakage runs from 0 to {numbers.score(leakage['maximum'])}, and these trials can show "
        f"at most {numbers.score(leakage['ceiling'])}. {leakage['knowledge']}"
    )
    title = "Bayesian leakage: how far does a belief about one record move?"
    return Table("leakage", title, columns, rows, " Not tested: ".join([note, *reasons]))


def _table(
    name: str,
    title: str,
    columns: tuple[Column, ...],
    rows: Sequence[Sequence[object]],
    note: str = "",
) -> Table | None:
    return Table(name, title, columns, rows, note) if rows else None
