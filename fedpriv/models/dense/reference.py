"""The reference trainer: torch's autograd, with Opacus's ghost clipping."""

import math
import warnings
from collections.abc import Sequence

import torch
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.validators import ModuleValidator
from torch import Tensor, nn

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
    module: nn.Module, task: Task, table: Rows, x: Tensor, y: Tensor, job: LocalJob
) -> Floats:
    mechanism, parameters = job.mechanism, list(module.parameters())
    weights = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(weights, parameters)  # they are views of `weights` from now on
    clip_norm = mechanism.record_clip
    clipped = None if clip_norm is None else _GhostClipping(module, clip_norm)
    for batch in mechanism.draw(table, job.members, job.stream).split():
        rows = torch.from_numpy(batch).to(x.device)
        inputs, targets = x.index_select(0, rows), y.index_select(0, rows)
        if clipped:
            parts = clipped.gradient_sum(task, inputs, targets)
        else:
            parts = torch.autograd.grad(task.loss(module(inputs), targets), parameters)
        total = torch.cat([part.flatten() for part in parts])
        # The mechanism's noise, since Opacus's own secure mode no longer builds.
        if (noise := mechanism.step_noise(len(weights), job.stream)) is not None:
            total += torch.from_numpy(noise).to(x.device)
        # The loss is a sum, and the step size divides by the expected batch size.
        weights.sub_(total, alpha=mechanism.step_size)
    return weights.cpu().numpy()


class _GhostClipping:
    """Opacus finds each record's norm in one pass. Keeping that pass's backprops saves its second:
    Bu et al., "Differentially Private Optimization on Large Model at Small Cost"."""

    def __init__(self, module: nn.Module, clip_norm: float) -> None:
        ModuleValidator.validate(module, strict=True)
        self._opacus = GradSampleModuleFastGradientClipping(module, loss_reduction="sum")
        self._clip_norm = clip_norm
        seen = self._seen = list[tuple[Tensor, Tensor]]()  # each layer's input and output
        for layer in module.modules():
            if isinstance(layer, nn.Linear):
                layer.register_forward_hook(lambda _, x, out: seen.append((x[0].detach(), out)))

    def gradient_sum(self, task: Task, x: Tensor, y: Tensor) -> Sequence[Tensor]:
        """Return the sum of the clipped gradients, for each weight and bias."""
        self._seen.clear()
        loss = task.loss(self._opacus(x), y)
        inputs, outputs = zip(*self._seen, strict=True)
        pairs = list(zip(torch.autograd.grad(loss, outputs), inputs, strict=True))
        squares = self._opacus.get_norm_sample().square()
        for backprops, values in pairs:
            # A backprop's square can underflow beside a huge input, so allow for what it has lost.
            lost = backprops.shape[1] * torch.finfo(x.dtype).tiny
            squares.add_(torch.linalg.vecdot(values, values), alpha=lost)
        factors = self._clip_norm / (squares.sqrt() + 1e-6).clamp(min=self._clip_norm)
        pairs = [(backprops * factors[:, None], values) for backprops, values in pairs]
        # NaN would survive the noise and give its record away, even times 0.
        if not (kept := squares < math.inf).all():
            pairs = [(backprops[kept], values[kept]) for backprops, values in pairs]
        by_layer = ((backprops.T @ values, backprops.sum(dim=0)) for backprops, values in pairs)
        return [part for weight_and_bias in by_layer for part in weight_and_bias]
