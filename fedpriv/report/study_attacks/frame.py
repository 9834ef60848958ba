"""The attacks on a study as one DataFrame."""

import pandas as pd

from fedpriv.attacks.study.result import StudyAttacks

_COLUMNS = ("attack", "on", "protection", "figure", "value", "low", "high", "limit")


def attacks_frame(found: StudyAttacks) -> pd.DataFrame:
    """Return a row for each attack and protection. `attrs` says what was not tested, and why."""
    rows: list[tuple[object, ...]] = []
    for each in found.membership:
        for way, scores in each.scores.items():
            limit = each.bound.auc if each.bound and way == "noise" else None
            rows.append(("membership", each.release, way, "auc", *scores.auc_estimate, limit))
    if rebuilding := found.rebuilding:
        for name, rebuilt in [*rebuilding.found.items(), ("guessing", rebuilding.guessing)]:
            figures = rebuilt.unique, *rebuilt.unique_interval
            limit = rebuilding.bound if name == "noise" else None
            rows.append(("rebuilding", "tables", name, "unique rows", *figures, limit))
    for audit in found.audits:
        figures_of_audit = audit.proven_mu, None, None, audit.stated_mu
        rows.append(("audit", audit.name, "noise", "mu", *figures_of_audit))
    frame = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[4:], float))
    frame.attrs = {"untested": dict(found.untested)}
    return frame
