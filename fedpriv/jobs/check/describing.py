"""How the regions really differ, and what a check with this much noise could have found."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from fedpriv.core.result import Estimate
from fedpriv.jobs.check import faults, swaps
from fedpriv.jobs.check.cells import REST
from fedpriv.jobs.check.counts import CLEAR, LIKELY, Counts
from fedpriv.jobs.check.question import Difference

_WORTH_TELLING = 0.1  # of a region's rows
_NINE_OF_TEN = 1.3  # standard errors beyond a rule's limit


def differences(
    by_column: Mapping[str, Counts], names: Sequence[str], at_fault: Collection[tuple[str, str]]
) -> list[Difference]:
    """Return the widest clear gap of each region and column, but for those `at_fault`.

    The gaps are picked for being wide, so the 95% holds for all cells at once.
    """
    cells = len(names) * sum(counts.cells.axis.size for counts in by_column.values())
    reach, found = -float(ndtri(0.025 / cells)), []
    for counts in by_column.values():
        place, by_cell = np.arange(counts.cells.axis.size), counts.by_cell
        is_sound = np.array([(name, counts.cells.name) not in at_fault for name in names])
        others = by_cell[is_sound].sum(axis=0) - by_cell
        rest_rows = np.maximum(others.sum(axis=1, keepdims=True), 1)
        rest, rest_error = (
            others / rest_rows,
            np.sqrt(counts.cell_variance * len(names)) / rest_rows,
        )
        shares = [counts.shares(place == at, place >= 0) for at in place]
        own, errors = np.stack([(each.values, each.errors) for each in shares], axis=2)
        gaps = np.abs(own.clip(0, 1) - rest.clip(0, 1))
        is_clear = gaps > np.maximum(_WORTH_TELLING, reach * np.hypot(errors, rest_error))
        is_clear &= np.not_equal(counts.cells.labels, REST)  # which lumps unlike labels together
        gaps *= is_clear & (is_sound & counts.sizeable)[:, None]
        for region in np.flatnonzero(gaps.any(axis=1)).tolist():
            at = (region, gaps[region].argmax())
            ends = own[at] + reach * errors[at] * np.array([0, -1, 1])
            difference = Difference(
                region=names[region],
                column=counts.cells.name,
                cell=counts.cells.labels[at[1]],
                share=Estimate(*ends.clip(0, 1).tolist()),
                rest=float(rest[at].clip(0, 1)),
            )
            found.append((region, -gaps[at], difference))
    return [each for *_, each in sorted(found, key=lambda entry: entry[:2])]


def fewest_rows(by_column: Mapping[str, Counts]) -> float:
    """Return about how many rows a region needs for wrong codes to be named in nine runs of ten."""
    closest = min(counts.stddev for counts in by_column.values())  # as a suspect is counted
    return 2 * closest * (CLEAR + _NINE_OF_TEN) / faults.TOO_FEW_LABELS


def blind_to_swaps(by_column: Mapping[str, Counts]) -> list[str]:
    """Return the columns in which a median region could swap its two commonest labels unseen."""
    stddevs, blind = [counts.stddev for counts in by_column.values()], []
    for name, counts in by_column.items():
        if len(codes := counts.cells.codes) < 2:
            continue
        place = np.arange(counts.cells.axis.size)
        seen = counts.shares(place == codes[0], counts.cells.filled).usual > faults.USUAL_LABEL
        if counts.witness and not seen:
            first, again = (
                float(np.median(replace(counts, stddev=stddev).contrast(*codes[:2]).errors))
                for stddev in (max(stddevs), min(stddevs))
            )
            # It must stand out in the first count, and be clear in the second.
            least = max(LIKELY * first, (swaps.REVERSED + _NINE_OF_TEN) * again)
            seen = abs(counts.contrast(*codes[:2]).usual) > max(least, swaps.WEAKEST_CONTRAST)
        blind += [] if seen else [name]
    return blind
