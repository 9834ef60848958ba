"""What every kind of model can do. Its weights are one flat float32 vector, held by the caller."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.core.settings.training import TrainerName
from fedpriv.models.tasks.task import Task
from fedpriv.privacy.mechanisms import Mechanism
from fedpriv.privacy.randomness import Stream

_SCORED_VALUES = 2**22  # of one layer at once, so that memory does not grow with the held-out rows


@dataclass(frozen=True)
class LocalJob:
    """One model's round. The stream yields the batches, each step's noise, then the release's."""

    model: Floats  # the weights from which training starts
    members: Ints  # the rows of the table that this model trains on
    mechanism: Mechanism
    stream: Stream


@dataclass(frozen=True)
class Model(ABC):
    architecture: Architecture
    task: Task

    def __reduce__(self) -> tuple[type["Model"], tuple[Architecture, Task]]:
        """Pickle it without its caches, which may hold rows."""
        return type(self), (self.architecture, self.task)

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.architecture.size

    @abstractmethod
    def initial_weights(self, generator: np.random.Generator) -> Floats:
        """Return the weights of round 0, which depend on no record."""

    @abstractmethod
    def outputs(self, weights: Floats, x: Floats, isolated: bool = False) -> Floats:
        """Return (row, output), for the task to read.

        If `isolated`, no bit of a row's result depends on which other rows there are. BLAS rounds
        a row by its position, and a server can build a model that answers with that rounding.
        """

    @abstractmethod
    def clipped_gradient_sum(
        self, weights: Floats, rows: Rows, clip_norm: float | None, isolated: bool = False
    ) -> Doubles:
        """Return the sum of the per-example gradients of the loss, each clipped to `clip_norm`.

        Under clipping, a gradient that is not finite counts as zero. If `isolated`, each is as in
        `outputs`, and they are summed in double precision.
        """

    @abstractmethod
    def training_bytes(self, mechanism: Mechanism, trainer: TrainerName) -> int:
        """Return the memory that one job takes, from public sizes alone."""

    @abstractmethod
    def state_dict(self, weights: Floats) -> dict[str, Floats]:
        """Return the weights in named parts."""

    @abstractmethod
    def exported(self, weights: Floats, slope: float = 1, shift: float = 0) -> dict[str, Floats]:
        """Return the arrays of `model.safetensors`: outputs times `slope`, the last one shifted."""

    def outputs_of(self, models: Sequence[Floats], x: Floats) -> Iterator[Floats]:
        """Yield the outputs under each of several weights."""
        return (self.outputs(weights, x) for weights in models)

    def step_sum(
        self, weights: Floats, table: Rows, batch: Ints | slice, rule: Mechanism, isolated: bool
    ) -> Doubles:
        """Return what a step on `batch` adds its noise to, for each trained weight."""
        return self.clipped_gradient_sum(weights, table.take(batch), rule.record_clip, isolated)

    def from_state_dict(self, state: Mapping[str, Floats]) -> Floats:
        """Return the weights that `state_dict` took apart."""
        names = self.state_dict(np.zeros(self.size, np.float32))
        return np.concatenate([state[name].ravel() for name in names])

    def train(
        self, table: Rows, jobs: Sequence[LocalJob], trainer: TrainerName, resources: Resources
    ) -> list[Floats]:
        """Return each job's weights after its steps. An override is faster, and does the same."""
        trained = [job.model.copy() for job in jobs]
        for job, weights in zip(jobs, trained, strict=True):
            mechanism, learned = job.mechanism, weights[: self.architecture.trained]
            for batch in mechanism.draw(table, job.members, job.stream).split():
                total = self.step_sum(weights, table, batch, mechanism, False)
                noise = mechanism.step_noise(len(learned), job.stream)
                with np.errstate(invalid="ignore", over="ignore"):  # refused by the server
                    learned -= mechanism.step_size * (total if noise is None else total + noise)
        return trained

    def predict(self, weights: Floats, x: Floats) -> Ints:
        return self.task.predict(self.outputs(weights, x))

    def confidence(self, weights: Floats, x: Floats, y: Ints) -> Floats:
        """Return how well the model fits each row: what membership attacks read."""
        return self.task.confidence(self.outputs(weights, x), y)

    def isolated_outputs(self, weights: Floats, x: Floats) -> Floats:
        """Return `outputs` in which no row's depends on the others, in parts that fit in memory."""
        at_once = max(1, _SCORED_VALUES // max(self.architecture.widths))
        parts = np.split(x, range(at_once, len(x), at_once))
        return np.concatenate([self.outputs(weights, part, isolated=True) for part in parts])
