"""A user's module as a function of flat weights and of one row.

The module never sees two rows at once: `vmap` runs it on a batch of one for each. So no layer can
let one record change another's gradient. Opacus then clips those gradients.
"""

import contextlib
import copy
import inspect
import threading
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import torch
from opacus.optimizers import DPOptimizer
from opacus.validators import ModuleValidator
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import ModuleSpec
from fedpriv.core.rows import Rows
from fedpriv.models.tasks.task import Task

Columns = tuple[tuple[str, int, int], ...]

_PROBES = 6
_IN_USE = threading.RLock()  # torch's generator is global, and a call swaps the module's weights


class Network:
    """A module that has passed the checks. Its flat weights are the parameters that it trains."""

    def __init__(self, make: Callable[..., object], path: str, columns: Columns, task: Task):
        self._make, self._path, self._columns, self._task = make, path, columns, task
        try:
            self._module = self._built(0)
            self._shapes = {name: tuple(p.shape) for name, p in _trained(self._module).items()}
            self._check()
        except FedprivError:
            raise
        except Exception as error:
            raise FedprivError(
                f"The module {path} fails on made-up rows: {error!r}.",
                f"It is made as Class(inputs={columns[-1][2]}, outputs={task.width}), and must "
                "map a float32 (rows, inputs) to (rows, outputs) under torch.func.vmap: "
                "with no `if` on a value, no `.item()` and no state that rows change.",
            ) from error
        self.spec = ModuleSpec(path=path, columns=columns, parameters=tuple(self._shapes.items()))

    def initial_weights(self, seed: int) -> Floats:
        return _flat(self._built(seed))

    def whole_state(self, weights: Floats) -> dict[str, Floats]:
        """Return all that `load_state_dict` takes, with buffers and frozen layers."""
        with _IN_USE:
            module = copy.deepcopy(self._module)
        nn.utils.vector_to_parameters(torch.tensor(weights), _trained(module).values())
        return {name: each.numpy().copy() for name, each in module.state_dict().items()}

    def outputs(self, weights: Floats, x: Floats, at_once: int) -> Floats:
        found = np.empty((len(x), self._task.width), np.float32)
        named = self._named(weights)

        def output(row: Tensor) -> Tensor:
            return torch.as_tensor(functional_call(self._module, named, row[None]))[0]

        run = _over_rows(output, at_once, self._task.width)
        with _seeded(0), torch.no_grad():
            self._module.eval()
            for start in range(0, len(x), at_once):
                part = slice(start, start + at_once)
                found[part] = run(torch.tensor(x[part]))
        return found

    def gradients(
        self, weights: Floats, rows: Rows, at_once: int, training: bool = True
    ) -> Iterator[Tensor]:
        """Yield (row, weight) for `at_once` rows at a time."""

        def loss(named: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
            return self._task.loss(functional_call(self._module, named, x[None]), y[None])

        def flat_gradient(x: Tensor, y: Tensor) -> Tensor:
            return torch.cat([each.flatten() for each in grad(loss)(named, x, y).values()])

        # All rows of a step share one dropout mask. A mask by position would let one record's
        # presence change the gradients of all that follow it.
        seed, named = zlib.crc32(weights.tobytes()), self._named(weights)
        for start in range(0, len(rows), at_once):
            part = slice(start, start + at_once)
            with _seeded(seed):
                self._module.train(training)
                x, y = torch.tensor(rows.x[part]), torch.tensor(rows.y[part])
                found = _over_rows(flat_gradient, at_once, len(weights))(x, y).detach()
            yield found

    def _named(self, weights: Floats) -> dict[str, Tensor]:
        parts = torch.tensor(weights).split([int(np.prod(s)) for s in self._shapes.values()])
        return {n: part.view(s) for (n, s), part in zip(self._shapes.items(), parts, strict=True)}

    def _built(self, seed: int) -> nn.Module:
        make, inputs = self._make, self._columns[-1][2]
        with _seeded(seed):
            if isinstance(make, nn.Module):
                module: object = copy.deepcopy(make)
            elif "columns" in inspect.signature(make).parameters:
                columns = {name: slice(start, stop) for name, start, stop in self._columns}
                module = make(inputs, self._task.width, columns=columns)
            else:
                module = make(inputs, self._task.width)
            if not isinstance(module, nn.Module):
                raise FedprivError(
                    f"{self._path} makes a {type(module).__name__}.",
                    "It must make a torch.nn.Module.",
                )
            self._check_layers(module)
            with torch.no_grad():  # a lazy layer takes its size from its first row
                module.cpu().eval()(torch.from_numpy(self._probes()))
        return module

    def _check_layers(self, module: nn.Module) -> None:
        for name, layer in module.named_modules():
            # Opacus's validator passes over a batch norm that has no weights to train.
            mixes = isinstance(layer, nn.modules.batchnorm._BatchNorm)
            validator = ModuleValidator.VALIDATORS.get(type(layer))
            if mixes or getattr(layer, "track_running_stats", False):
                why, fix = "takes statistics over several records", "Use LayerNorm or GroupNorm."
            elif getattr(layer, "max_norm", None) is not None:
                why, fix = "changes its weights by the records that it sees", "Leave max_norm out."
            elif validator and validator(layer):
                why, fix = "Opacus does not support", "opacus.layers may have one in its place."
            else:
                continue
            where = f" (layer {name})" if name else ""
            raise FedprivError(
                f"The module {self._path} has a {type(layer).__name__}{where}, which {why}, "
                "so DP cannot handle it.",
                fix,
            )

    def _check(self) -> None:
        subject, trained = f"The module {self._path}", _trained(self._module).values()
        if not trained or any(each.dtype != torch.float32 for each in trained):
            raise FedprivError(
                f"{subject} needs weights to train, all in float32.", "Check its parameters."
            )
        weights, x = _flat(self._module), self._probes()
        if not _same_state(self._module, twin := self._built(0)):
            raise FedprivError(
                f"{subject} comes out differently each time that it is made.",
                "Draw its random values with torch, so that every region gets the same.",
            )
        with _seeded(0), torch.no_grad():
            together = self._module.eval()(torch.tensor(x))
            twin.train()(torch.tensor(x))
        if not _same_state(self._module, twin):
            raise FedprivError(
                f"{subject} keeps something of the rows that it sees, so DP cannot handle it.",
                "Change no buffer and no weight in `forward`.",
            )
        if (shape := tuple(together.shape)) != (len(x), self._task.width):
            raise FedprivError(
                f"{subject} returns the shape {shape} for {len(x)} rows.",
                f"Return {(len(x), self._task.width)}: a logit for each class, or one amount.",
            )
        if not np.allclose(together, self.outputs(weights, x, len(x)), 1e-3, 1e-4):
            raise FedprivError(
                f"{subject} gives a row another answer when it is alone, so DP cannot handle it.",
                "Take no mean, softmax or attention across the rows of a batch.",
            )
        rows = Rows(x, np.zeros(len(x), np.int64), np.arange(len(x)))
        next(self.gradients(weights, rows, len(x)))

    def _probes(self) -> Floats:
        generator = np.random.default_rng(0)
        x = np.zeros((_PROBES, self._columns[-1][2]), np.float32)
        for _, start, stop in self._columns:
            if stop - start == 1:
                x[:, start] = generator.uniform(-1, 1, _PROBES)
            else:
                x[np.arange(_PROBES), generator.integers(start, stop, _PROBES)] = 1
        return x


@lru_cache(maxsize=8)
def network_for(make: Callable[..., object], path: str, columns: Columns, task: Task) -> Network:
    return Network(make, path, columns, task)


def clipped_sum(gradients: Tensor, clip_norm: float | None) -> Doubles:
    """Return the sum of (row, weight), with each row clipped by Opacus."""
    if clip_norm is None:
        return gradients.sum(dim=0).double().numpy()
    flat = nn.Parameter(torch.zeros_like(gradients[0]))
    # NaN would survive the noise and give its record away, so that record is left out.
    finite = gradients.abs().amax(dim=1, keepdim=True).isfinite()
    flat.grad_sample = gradients.where(finite, 0)  # type: ignore[attr-defined]
    DPOptimizer(
        torch.optim.SGD([flat]),
        noise_multiplier=0.0,  # the mechanism adds it, from its own stream
        max_grad_norm=clip_norm,
        expected_batch_size=None,
        loss_reduction="sum",
    ).clip_and_accumulate()
    return np.asarray(flat.summed_grad, np.float64)  # type: ignore[attr-defined]


def _over_rows(function: Callable[..., Tensor], at_once: int, width: int) -> Callable[..., Tensor]:
    def alone(*parts: Tensor) -> Tensor:
        try:
            return function(*(part[0] for part in parts))[None]
        except Exception:  # a record must not decide whether its region's answer fails
            return torch.full((1, width), torch.nan)

    return alone if at_once == 1 else vmap(function, randomness="same")


def _same_state(one: nn.Module, other: nn.Module) -> bool:
    pairs = zip(*([*each.parameters(), *each.buffers()] for each in (one, other)), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def _trained(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: each for name, each in module.named_parameters() if each.requires_grad}


def _flat(module: nn.Module) -> Floats:
    return torch.cat([each.detach().flatten() for each in _trained(module).values()]).numpy()


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with _IN_USE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
