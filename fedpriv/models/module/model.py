"""A user's module as a Model. Its sizes are in the architecture, so only computing loads code."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import ModuleSpec
from fedpriv.core.rows import Rows
from fedpriv.core.settings.training import TrainerName
from fedpriv.datasets.encoding import Block
from fedpriv.models.model import Model
from fedpriv.models.module import sources
from fedpriv.models.tasks.task import Task
from fedpriv.privacy.mechanisms import Mechanism

if TYPE_CHECKING:
    from fedpriv.models.module.network import Columns, Network

_GRADIENT_VALUES, _MOST_ROWS = 2**21, 1024  # at once


class ModuleModel(Model):
    """It runs on the CPU, and in the same way under either trainer."""

    @property
    def spec(self) -> ModuleSpec:
        assert self.architecture.module is not None
        return self.architecture.module

    def network(self) -> "Network":
        """Return the module, if its code is permitted and has the architecture's weights."""
        found = _network(self.spec.path, self.spec.columns, self.task)
        if found.spec != self.spec:
            raise FedprivError(
                f"The module {self.spec.path} has other weights here than in the run.",
                "Use the version of its code that the run began with.",
            )
        return found

    def initial_weights(self, generator: np.random.Generator) -> Floats:
        """Leave it to the module. One that was given ready-made keeps its own."""
        return self.network().initial_weights(int(generator.integers(2**32)))

    def outputs(self, weights: Floats, x: Floats, isolated: bool = False) -> Floats:
        return self.network().outputs(weights, x, 1 if isolated else _MOST_ROWS)

    def clipped_gradient_sum(
        self, weights: Floats, rows: Rows, clip_norm: float | None, isolated: bool = False
    ) -> Doubles:
        """A node takes one row at a time, whatever `isolated` says, and a simulation never does.

        That is many times slower, and guards only against weights built to exploit the rounding.
        """
        from fedpriv.models.module.network import clipped_sum

        served, total = sources.is_served(self.spec.path), np.zeros(self.size)
        for part in self.network().gradients(weights, rows, 1 if served else self._at_once):
            with np.errstate(invalid="ignore"):  # the server refuses what has diverged
                total += clipped_sum(part.double() if isolated or served else part, clip_norm)
        return total

    def gradients(self, weights: Floats, rows: Rows) -> Iterator[Floats]:
        """Yield the per-example gradients without dropout, as (row, weight), a part at a time."""
        for part in self.network().gradients(weights, rows, self._at_once, training=False):
            yield part.nan_to_num_(0.0, 0.0, 0.0).numpy()

    def training_bytes(self, mechanism: Mechanism, trainer: TrainerName) -> int:
        """What the module's own layers take is not known."""
        return 32 * self._at_once * self.size

    def state_dict(self, weights: Floats) -> dict[str, Floats]:
        ends = np.cumsum([math.prod(shape) for _, shape in self.spec.parameters])
        parts = zip(self.spec.parameters, np.split(weights, ends[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def exported(self, weights: Floats, slope: float = 1, shift: float = 0) -> dict[str, Floats]:
        """The last layer is not known, so a calibration stands beside the module's own state."""
        state = self.network().whole_state(weights)
        if (slope, shift) != (1, 0):
            state["fedpriv.calibration"] = np.array([slope, shift], np.float32)
        return state

    @property
    def _at_once(self) -> int:
        return min(max(_GRADIENT_VALUES // self.size, 2), _MOST_ROWS)


def columns_of(blocks: Sequence[Block]) -> "Columns":
    return tuple((block.name, block.start, block.stop) for block in blocks)


def describe(path: str, blocks: Sequence[Block], task: Task) -> ModuleSpec:
    """Return the module's description for these features, unless DP cannot handle it."""
    return _network(path, columns_of(blocks), task).spec


def _network(path: str, columns: "Columns", task: Task) -> "Network":
    make = sources.resolve(path)
    from fedpriv.models.module.network import network_for

    return network_for(make, path, columns, task)
