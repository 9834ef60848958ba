"""The reference trainer: torch's autograd, with Opacus for per-example clipping."""

import warnings
from collections.abc import Callable, Sequence

import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from opacus.validators import ModuleValidator
from torch import nn

from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.models.dense.network import layers
from fedpriv.models.hardware import device_for
from fedpriv.models.model import LocalJob, Model
from fedpriv.models.tasks.task import Task


def train(
    model: Model, table: Rows, jobs: Sequence[LocalJob], resources: Resources
) -> list[Floats]:
    """Return each job's weights after its steps."""
    device = device_for(resources)
    x, y = torch.from_numpy(table.x).to(device), torch.from_numpy(table.y).to(device)
    with warnings.catch_warnings():
        # Opacus's hooks work as they should when the inputs need no gradient.
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        return [
            train_module(
                to_module(model.architecture, job.model).to(device), model.task, table, x, y, job
            )
            for job in jobs
        ]


def to_module(architecture: Architecture, model: Floats) -> nn.Sequential:
    modules: list[nn.Module] = []
    for weight, bias in layers(architecture, torch.tensor(model)):
        linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
        linear.weight, linear.bias = nn.Parameter(weight.clone()), nn.Parameter(bias.clone())
        modules += [linear, nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def train_module(
    module: nn.Module, task: Task, table: Rows, x: torch.Tensor, y: torch.Tensor, job: LocalJob
) -> Floats:
    mechanism = job.mechanism
    # The loss is a sum, and the step size divides by the expected batch size.
    optimizer = torch.optim.SGD(module.parameters(), lr=mechanism.step_size)
    if mechanism.record_clip is not None:
        ModuleValidator.validate(module, strict=True)
        module = GradSampleModule(module, loss_reduction="sum")
        optimizer = _StreamOptimizer(
            optimizer,
            mechanism.record_clip,
            lambda size: mechanism.step_noise(size, job.stream),
        )
    for batch in mechanism.draw(table, job.members, job.stream).split():
        rows = torch.from_numpy(batch).to(x.device)
        task.loss(module(x[rows]), y[rows]).backward()
        optimizer.step()
        # After the step: Opacus's hooks form a cycle, which would keep the last per-example
        # gradients of every round in memory until Python collects it.
        optimizer.zero_grad(set_to_none=True)
    return nn.utils.parameters_to_vector(module.parameters()).detach().cpu().numpy()


class _StreamOptimizer(DPOptimizer):  # type: ignore[misc]
    """Opacus's optimizer with the mechanism's noise, since its own secure mode no longer builds."""

    def __init__(
        self, inner: torch.optim.Optimizer, clip_norm: float, noise: Callable[[int], Floats | None]
    ) -> None:
        super().__init__(
            inner,
            noise_multiplier=0.0,
            max_grad_norm=clip_norm,
            expected_batch_size=None,
            loss_reduction="sum",
        )
        self._noise = noise

    def clip_and_accumulate(self) -> None:
        # NaN would survive the noise and give its record away. Always, so that timing does not.
        for parameter in self.params:
            parameter.grad_sample.nan_to_num_(0.0, 0.0, 0.0)
        super().clip_and_accumulate()

    def add_noise(self) -> None:
        sizes = [parameter.numel() for parameter in self.params]
        noise = torch.as_tensor(self._noise(sum(sizes)), device=self.params[0].device)
        for parameter, part in zip(self.params, noise.split(sizes), strict=True):
            parameter.grad = parameter.summed_grad + part.view_as(parameter)
