"""The reference trainer: torch's autograd, with Opacus's ghost clipping."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.optimizers import DPOptimizerFastGradientClipping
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
        module = GradSampleModuleFastGradientClipping(module, loss_reduction="sum")
        optimizer = _StreamOptimizer(
            optimizer,
            mechanism.record_clip,
            lambda size: mechanism.step_noise(size, job.stream),
        )
    for batch in mechanism.draw(table, job.members, job.stream).split():
        rows = torch.from_numpy(batch).to(x.device)
        if mechanism.record_clip is None:
            task.loss(module(x[rows]), y[rows]).backward()
        else:
            _clipped_backward(module, task, x[rows], y[rows], mechanism.record_clip)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
    return nn.utils.parameters_to_vector(module.parameters()).detach().cpu().numpy()


def _clipped_backward(
    module: Any, task: Task, x: torch.Tensor, y: torch.Tensor, clip_norm: float
) -> None:
    """One pass gives each record's norm, and a second the sum of the clipped gradients."""
    module.enable_hooks()
    outputs = module(x)
    # An error's square can underflow beside a huge input, so allow for what it may have lost.
    tiny = torch.finfo(x.dtype).tiny
    linear = [each for each in module.modules() if isinstance(each, nn.Linear)]
    inputs = [(each.out_features * tiny, vars(each)["activations"][-1][0]) for each in linear]
    lost = sum(least * values.square().sum(dim=1) for least, values in inputs)
    first_bias = module.trainable_parameters[1]  # reaches every layer, and forms no weight's sum
    errors, _ = torch.autograd.grad(task.loss(outputs, y), [outputs, first_bias])
    norms = (module.get_norm_sample().square() + lost).sqrt()
    module.disable_hooks()
    # NaN would survive the noise and give its record away, even times 0.
    kept = norms.isfinite()
    factors = clip_norm / (norms[kept] + 1e-6).clamp(min=clip_norm)
    module(x[kept]).backward(errors[kept] * factors[:, None])


class _StreamOptimizer(DPOptimizerFastGradientClipping):  # type: ignore[misc]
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

    def add_noise(self) -> None:
        sizes = [parameter.numel() for parameter in self.params]
        noise = torch.as_tensor(self._noise(sum(sizes)), device=self.params[0].device)
        for parameter, part in zip(self.params, noise.split(sizes), strict=True):
            parameter.grad = parameter.summed_grad + part.view_as(parameter)
