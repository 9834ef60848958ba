"""The tables of the attacks on a study. One with no rows is left out."""

from fedpriv.attacks.study.result import Protection, Rebuilding, Rebuilt, StudyAttacks
from fedpriv.core.result import Estimate, estimate
from fedpriv.report.run.attack_tables import AGAINST_LIMITS
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.table import ReportTable, TableColumn, row_of

GUESSING = "Guessing, without the tables"
_PROTECTION = TableColumn("protection", "Protection")


def protection_words(way: Protection, found: StudyAttacks) -> str:
    hiding = f"Cells under {found.hide_below:,} hidden"
    return {"noise": "The study's noise", "hiding": hiding, "none": "None"}[way]


def main_tables(found: StudyAttacks) -> list[ReportTable]:
    tables = [_membership(found), _audits(found)]
    if found.rebuilding:
        tables.insert(1, _rebuilding(found, found.rebuilding))
    return [table for table in tables if table.rows]


def _membership(found: StudyAttacks) -> ReportTable:
    figures = (
        *AGAINST_LIMITS,
        TableColumn("members", None),
        TableColumn("non_members", None),
    )
    rows = []
    for each in found.membership:
        for way, scores in each.scores.items():
            bound = each.bound if way == "noise" else None
            limits = {
                "auc_bound": bound and bound.auc,
                "tpr_at_1pct_fpr_bound": bound and bound.tpr_at_1pct_fpr,
            }
            words = [each.release[0].upper() + each.release[1:], protection_words(way, found)]
            rows.append([*words, *row_of(scores, figures, **limits)])
    note = (
        "AUC is how often a member scores above an outsider: 0.5 is guessing. A limit is that of "
        "the attacked questions alone."
    )
    columns = (TableColumn("release", "Attacked"), _PROTECTION, *figures)
    return ReportTable("membership", "Telling members from outsiders", columns, rows, note)


def _rebuilding(found: StudyAttacks, rebuilding: Rebuilding) -> ReportTable:
    figures = (
        TableColumn("unique", "Unique rows rebuilt", numbers.percent),
        TableColumn("chance", "If left out of the tables", numbers.percent),
        TableColumn("bound", "Proven limit", numbers.percent_limit, "none"),
        TableColumn("right", "Guesses right", numbers.percent),
        TableColumn("surest_right", "Of the surest tenth", numbers.percent),
    )

    def row(words: str, rebuilt: Rebuilt, bound: object = None) -> list[object]:
        return [words, *row_of(rebuilt, figures, bound=bound)]

    rows = [
        row(protection_words(way, found), each, rebuilding.bound if way == "noise" else None)
        for way, each in rebuilding.found.items()
    ]
    note = (
        f"A row counts only if it is right in {numbers.listing(list(rebuilding.columns))}. Of "
        f"{rebuilding.sought_rows:,} rows to rebuild, {rebuilding.unique_rows:,} are unique: "
        "no other person in the tables has them. Some rows can be guessed from other people's, "
        "even when they are left out of the tables. Only what is rebuilt beyond those is a leak."
    )
    rows.append(row(GUESSING, rebuilding.guessing, ""))
    return ReportTable(
        "rebuilding", "Rebuilding rows from the tables", (_PROTECTION, *figures), rows, note
    )


def _audits(found: StudyAttacks) -> ReportTable:
    columns = (
        TableColumn("query", "Kind of query"),
        TableColumn("noise", "Noise"),
        TableColumn("stated_mu", "Stated μ", numbers.general),
        TableColumn("proven_mu", "Shown to be at least", numbers.general),
        TableColumn("fraction", "Of the stated μ", numbers.percent),
        TableColumn("outcome", "Outcome"),
        TableColumn("people", None),
        TableColumn("trials", None),
        TableColumn("right", None),
    )
    rows = [
        row_of(
            each,
            columns,
            query=each.name,
            noise="shared" if each.shared else "own",
            fraction=each.proven_mu / each.stated_mu,
            outcome="REFUTED" if each.refuted else "not refuted",
        )
        for each in found.audits
    ]
    note = (
        "μ is how far one person can move an answer, in standard deviations of its noise. ε "
        "follows from it. An audit that comes close to the stated μ would also find a small fault."
    )
    return ReportTable("audit", "Audit of the queries", columns, rows, note)


def controls(found: StudyAttacks) -> ReportTable:
    """Return what shows that the attacks find a leak where there is one, and none elsewhere."""
    rows: list[tuple[str, str, Estimate | None]] = []
    for each in found.membership:
        auc, exact = f"AUC on the {each.release}", each.scores["none"]
        rows.append((f"{auc}, against shuffled answers", "0.5", each.shuffled.auc_estimate))
        rows.append((f"{auc}, without noise", "above 0.5", exact.auc_estimate))
    if noise := found.noise:
        words = f"Noise in the study's own {noise.values:,} noisy sums, over the stated noise"
        rows.append((words, "1", estimate(noise.ratio, noise.ratio_interval)))
    columns = (
        TableColumn("control", "Control"),
        TableColumn("expected", "Should be"),
        TableColumn("measured", "Measured", numbers.score),
    )
    return ReportTable("controls", "Controls", columns, rows)
