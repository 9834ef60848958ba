"""The `regions` experiment: five ways to a model, each scored in every region."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from fedpriv.core.errors import FedprivError
from fedpriv.core.metrics import MetricName, loss_of
from fedpriv.runs.sweeps.sweep import Sweep

Way = Literal["alone", "shared", "with_regions", "refined", "pooled"]
Losses = dict[Way, float]

# Each way's name among a run's baselines. A region refines as `fedpriv refine` does: it chooses.
_BASELINES: dict[Way, str] = {"alone": "alone", "refined": "own", "pooled": "pooled"}


@dataclass(frozen=True)
class RegionLosses:
    """The loss on held-out rows, as a mean over the seeds."""

    metric: MetricName
    overall: Losses
    regions: dict[str, Losses]

    def no_worse_than_alone(self, way: Way) -> int:
        """Return in how many regions that holds."""
        return sum(own[way] <= own["alone"] for own in self.regions.values())


def losses(sweep: Sweep) -> RegionLosses:
    """Return the losses of the regions that have a score in every finished job."""
    jobs = sweep.finished()
    metric = loss_of(jobs[0].summary.utility.metric)
    scores: dict[str | None, dict[Way, list[float]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        utility, baselines = job.summary.utility, job.summary.baselines
        told_the_region = job.run.recipe.architecture.regions is not None
        for name, own in [(None, utility), *utility.regions.items()]:
            found: dict[Way, float | None] = {
                "with_regions" if told_the_region else "shared": own.of(metric)
            }
            compared = baselines and (
                baselines.overall if name is None else baselines.regions.get(name)
            )
            if compared:
                found |= {way: compared.losses.get(key) for way, key in _BASELINES.items()}
            for way, loss in found.items():
                scores[name][way] += [] if loss is None else [loss]
    counts = {way: len(each) for way, each in scores[None].items() if each}
    if not {"alone", "refined"} <= counts.keys():
        raise FedprivError(
            "No finished job has compared the regions' own models.",
            "Leave `baselines` and dataset.test_share as the experiment has them.",
        )
    means = {
        name: {way: fmean(own[way]) for way in counts}
        for name, own in scores.items()
        if all(len(own[way]) == count for way, count in counts.items())
    }
    return RegionLosses(metric, means[None], {n: own for n, own in means.items() if n is not None})
