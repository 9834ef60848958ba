"""The local update, as clients, shadow federations and replays all run it."""

from collections.abc import Sequence

import numpy as np

from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.core.settings.training import TrainerName
from fedpriv.models.model import LocalJob
from fedpriv.models.registry import model_for
from fedpriv.privacy.mechanisms import Mechanism
from fedpriv.privacy.randomness import Stream

DEFAULT_RESOURCES = Resources()


def local_updates(
    architecture: Architecture,
    table: Rows,
    jobs: Sequence[LocalJob],
    trainer: TrainerName = "fused",
    resources: Resources = DEFAULT_RESOURCES,
) -> list[Floats]:
    """Train each job's model for one round, and return the updates as they would be released."""
    trained = model_for(architecture).train(table, jobs, trainer, resources)
    with np.errstate(invalid="ignore", over="ignore"):  # the server refuses what has diverged
        return [
            job.mechanism.release(model - job.model, job.stream)
            for job, model in zip(jobs, trained, strict=True)
        ]


def local_update(
    architecture: Architecture,
    model: Floats,
    rows: Rows,
    mechanism: Mechanism,
    stream: Stream,
    trainer: TrainerName = "fused",
    resources: Resources = DEFAULT_RESOURCES,
) -> Floats:
    """Return one region's released update, trained on all of `rows`."""
    job = LocalJob(model, np.arange(len(rows)), mechanism, stream)
    return local_updates(architecture, rows, [job], trainer, resources)[0]
