"""The `offices` experiment: the same rows over more and more offices, in four ways."""

from collections import defaultdict
from typing import Literal

from fedpriv.core.result import Estimate, estimate
from fedpriv.runs.sweeps.groups import over_seeds
from fedpriv.runs.sweeps.sweep import Sweep

Way = Literal["pooled", "shared", "local", "alone"]


def accuracies(sweep: Sweep) -> dict[Way, dict[int, Estimate]]:
    """Return each way's accuracy over the seeds, by the number of offices."""
    runs: dict[tuple[Way, int], list[float | None]] = defaultdict(list)
    for summary in (each.summary for each in sweep.finished()):
        offices, shared = len(summary.dataset.regions), summary.privacy.mechanism == "distributed"
        runs["shared" if shared else "local", offices].append(summary.utility.accuracy)
        if offices == 1:  # its own noise is the whole noise
            runs["shared", 1].append(summary.utility.accuracy)
        if summary.baselines and not shared:
            runs["alone", offices].append(summary.baselines.overall.alone)
            runs["pooled", offices].append(summary.baselines.overall.pooled)
    found: dict[Way, dict[int, Estimate]] = defaultdict(dict)
    for (way, offices), values in sorted(runs.items()):
        if mean := over_seeds(map(estimate, values)):
            found[way][offices] = mean
    return found
