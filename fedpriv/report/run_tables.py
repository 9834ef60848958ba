"""A run's tables of utility and privacy. Every number is summary.json's."""

import math

from fedpriv.core.files import Json
from fedpriv.report import numbers
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.names import EVERYONE
from fedpriv.report.table import HIDDEN, Column, Table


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
