"""Small problems, and the three ways to take a step: Opacus, and fused in C or in torch."""

from unittest import mock

import numpy as np
import pytest

from fedpriv.core import kernels
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.models.dense.network import layers
from fedpriv.models.local import local_updates
from fedpriv.models.model import LocalJob
from fedpriv.models.registry import model_for
from fedpriv.privacy.mechanisms import DpSgd
from fedpriv.privacy.randomness import SeededStream

needs_kernels = pytest.mark.skipif(not kernels.available, reason="needs Linux, x86-64 and AVX2")
FUSED = [pytest.param("compiled", marks=needs_kernels), "stacked"]
fused_trainers = pytest.mark.parametrize("trainer", FUSED)
all_trainers = pytest.mark.parametrize("trainer", ["opacus", *FUSED])


def updates_by(trainer, architecture, table, jobs, **resources):
    with mock.patch.object(kernels, "available", kernels.available and trainer != "stacked"):
        name = "opacus" if trainer == "opacus" else "fused"
        return local_updates(architecture, table, jobs, name, Resources(**resources))


def update_by(trainer, architecture, model, table, mechanism, seed=0, **resources):
    job = LocalJob(model, np.arange(len(table)), mechanism, SeededStream(seed))
    return updates_by(trainer, architecture, table, [job], **resources)[0]


def problem(architecture, rows, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, architecture.inputs)).astype(np.float32)
    table = Rows(x, generator.integers(architecture.classes, size=rows), np.arange(rows))
    return model_for(architecture).initial_weights(generator), table


def dp_sgd(**changes):
    base = {"batch_size": 1, "steps": 1, "learning_rate": 1.0, "sample_rate": 1.0}
    return DpSgd(**{**base, "noise_multiplier": 0.0, "clip_norm": 1.0, **changes})


def rounding_model(inputs, units=32):
    """Each hidden unit has a twin of opposite effect, so a logit is nothing but rounding error."""
    generator = np.random.default_rng(0)
    architecture = Architecture(inputs=inputs, hidden=(2 * units,), classes=2)
    model = np.zeros(architecture.size, np.float32)
    (first, _), (second, _) = layers(architecture, model)
    twins = np.r_[np.arange(units), generator.permutation(units)]
    first[:] = generator.normal(size=(units, inputs))[twins]
    second[0] = generator.normal(size=units)[twins] * np.repeat([1e8, -1e8], units)
    return architecture, model
