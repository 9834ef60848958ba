"""The rules that accuse a region. Each looks for what no real difference between regions explains.

Real regions differ widely: in one, nine of ten people rent, and in the next, two. So a large gap is
not enough. A region must be nearly without what is common in the others, or turn a relation round,
and the others must agree among themselves.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from fedpriv.core.arrays import Bools
from fedpriv.jobs.check.counts import (
    CLEAR,
    FEWEST_TO_COMPARE,
    LIKELY,
    Counts,
    Suspicion,
    others_agree,
)
from fedpriv.jobs.check.question import Fault
from fedpriv.jobs.check.swaps import TELLING, swaps

_KINDS = ("empty", "unit", "swapped", "codes")  # the first that fits is told

_USUALLY_FILLED, _NEARLY_NONE = 0.2, 0.03
# What the usual cells hold of a median region's values, and the part of that which is too little.
_USUAL_AMOUNTS, _TOO_FEW_AMOUNTS = 0.55, 0.25
_USUAL_LABELS, USUAL_LABEL, TOO_FEW_LABELS = 0.8, 0.9, 0.2
_BEYOND_DOUBT, _WORTH_A_LOOK, _A_DOUBT = 1.5, 0.6, 0.3  # strengths
_FEWEST_SUSPECTS, _MOST_SUSPECTS = 2, 5


def doubtful(columns: Iterable[Counts], names: Sequence[str]) -> set[str]:
    """Return the columns that may be empty or out of place somewhere, and so are poor witnesses."""
    found = (each for counts in columns for each in _suspicions(counts, None, names))
    return {f.column for f, strength, *_ in found if f.kind != "swapped" and strength > _A_DOUBT}


def suspects(by_column: Mapping[str, Counts], names: Sequence[str]) -> dict[str, bool]:
    """Return the columns to count again, and whether each is suspected of a swap."""
    scores: dict[tuple[str, str, bool], float] = defaultdict(float)
    for counts in by_column.values():
        ranked = sorted(_suspicions(counts, None, names), key=lambda each: each.hint)
        for fault, _, hint, _ in {each.fault.region: each for each in ranked}.values():
            scores[fault.region, fault.column, fault.kind == "swapped"] += hint
            if fault.or_the_other and fault.other_column:
                scores[fault.region, fault.other_column, True] += hint / 2
    found: dict[str, bool] = {}
    for (_, column, is_swap), score in sorted(scores.items(), key=lambda item: -item[1]):
        if len(found) < (_MOST_SUSPECTS if score > _WORTH_A_LOOK else _FEWEST_SUSPECTS):
            found[column] = is_swap or found.get(column, False)
    return found or dict.fromkeys(list(by_column)[:_FEWEST_SUSPECTS], False)


def faults(
    by_column: Mapping[str, Counts], seconds: Mapping[str, Counts | None], names: Sequence[str]
) -> list[Fault]:
    """Return at most one fault for each region and column.

    `seconds` has the columns that were suspected of a swap, with a second witness if there is one.
    """
    clear: dict[tuple[str, str], Suspicion] = {}
    for name, counts in by_column.items():
        found = _suspicions(counts, seconds.get(name), names)
        for each in sorted(found, key=lambda each: (_KINDS.index(each.fault.kind), -each.strength)):
            if each.strength >= 1 and (each.fault.kind != "swapped" or name in seconds):
                clear.setdefault((each.fault.region, name), each)
    kept = []
    for fault, *_, support in clear.values():
        # A relation also turns round if the witness is at fault.
        rival = clear.get((fault.region, fault.other_column or ""))
        if rival and (rival.fault.kind != "swapped" or rival.support > support):
            continue
        is_settled = support - (rival.support if rival else 0) > TELLING
        kept.append(fault.replace(or_the_other=fault.or_the_other and not is_settled))
    return sorted(kept, key=lambda fault: names.index(fault.region))


def _suspicions(counts: Counts, second: Counts | None, names: Sequence[str]) -> list[Suspicion]:
    """Return what speaks against any region in one column."""
    found = list(_empty(counts, names))
    if counts.sizeable.sum() >= FEWEST_TO_COMPARE:
        found += [*_misplaced(counts, names), *swaps(counts, second, names)]
    return found


def _gross(fault: Fault, strength: float) -> Suspicion:
    """What is beyond doubt needs no second count."""
    return Suspicion(fault, strength, hint=strength if strength < _BEYOND_DOUBT else 0.0)


def _empty(counts: Counts, names: Sequence[str]) -> Iterator[Suspicion]:
    filled = counts.cells.filled
    everything = np.ones_like(filled)
    shares = counts.shares(filled, everything)
    # Above the median, so that a column may be empty in half of the regions.
    if filled.all() or (usual := shares.quantile(0.7)) < _USUALLY_FILLED:
        return
    could_be_none = counts.below(filled, everything, _NEARLY_NONE) > -CLEAR
    strengths = could_be_none * counts.below(filled, everything, usual / 2) / CLEAR
    for at in np.flatnonzero(strengths > 0).tolist():
        fault = Fault(
            region=names[at],
            column=counts.cells.name,
            kind="empty",
            cells=tuple(counts.cells.labels[cell] for cell in counts.cells.blank),
            share=1 - float(shares.values[at].clip(0, 1)),
            usual=1 - usual,
        )
        yield _gross(fault, strengths[at])


def _misplaced(counts: Counts, names: Sequence[str]) -> Iterator[Suspicion]:
    """Suspect a region whose values lie where the others have few: another unit, or other codes."""
    cells, filled = counts.cells, counts.cells.filled
    if counts.describes_the_region:
        return
    too_few = _TOO_FEW_AMOUNTS if cells.is_amount else TOO_FEW_LABELS
    for common, least in _usual_cells(counts):
        shares = counts.shares(common, filled)
        if (usual := shares.usual) < least:
            continue
        agreed = others_agree(counts.below(common, filled, usual / 2) > LIKELY)
        strengths = agreed * counts.below(common, filled, too_few * usual) / CLEAR
        for at in np.flatnonzero(strengths > 0).tolist():
            fault = Fault(
                region=names[at],
                column=cells.name,
                kind="unit" if cells.is_amount else "codes",
                cells=cells.words(filled & ~common),
                share=1 - float(shares.values[at].clip(0, 1)),
                usual=1 - usual,
            )
            yield _gross(fault, strengths[at])


def _usual_cells(counts: Counts) -> Iterator[tuple[Bools, float]]:
    """Yield sets of cells, each with what it must hold of a median region's values to be usual."""
    cells, filled = counts.cells, counts.cells.filled
    place = np.arange(len(filled))
    if cells.is_amount:
        for at in place[filled][1:]:
            yield filled & (place >= at), _USUAL_AMOUNTS
            yield filled & (place < at), _USUAL_AMOUNTS
        return
    # A real region may well be made up of a label that is a minority elsewhere.
    for common, least in ((cells.codes, _USUAL_LABELS), (cells.codes[:1], USUAL_LABEL)):
        if len(common) < filled.sum():
            yield np.isin(place, common), least
