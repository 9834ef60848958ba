"""DP-SGD on a 100-64-2 network at batch 256: the cost of one model's epoch."""

import tracemalloc
from collections.abc import Callable
from unittest import mock

import numpy as np
import torch

from benchmarks import stock_opacus as stock
from benchmarks.harness import Cost, interleaved, print_ratios, timed
from fedpriv.core import kernels
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.core.settings.training import TrainerName
from fedpriv.models.hardware import use_threads
from fedpriv.models.local import local_updates
from fedpriv.models.model import LocalJob
from fedpriv.models.registry import model_for
from fedpriv.privacy.mechanisms import DpSgd
from fedpriv.privacy.randomness import SeededStream

INPUTS, STEPS, STACK = 100, 50, 32
ROWS = STEPS * stock.BATCH


def main() -> None:
    use_threads(1)
    generator = np.random.default_rng(0)
    features = generator.standard_normal((ROWS, INPUTS), np.float32)
    table = Rows(features, generator.integers(2, size=ROWS), np.arange(ROWS))
    x, y = torch.from_numpy(table.x), torch.from_numpy(table.y)
    architecture = Architecture(inputs=INPUTS, hidden=(stock.WIDTH,), classes=2)
    model = model_for(architecture).initial_weights(generator)
    mechanism = DpSgd(
        batch_size=stock.BATCH,
        steps=STEPS,
        learning_rate=stock.RATE,
        sample_rate=1 / STEPS,
        noise_multiplier=stock.NOISE,
        clip_norm=stock.CLIP,
    )

    def ours(trainer: TrainerName, models: int) -> None:
        jobs = [LocalJob(model, table.source, mechanism, SeededStream(n)) for n in range(models)]
        local_updates(architecture, table, jobs, trainer, Resources(device="cpu"))

    def in_torch(models: int) -> None:
        with mock.patch.object(kernels, "available", False):
            ours("fused", models)

    batches = mechanism.batches(ROWS, SeededStream(0))
    noise = mechanism.step_noise(len(model), SeededStream(0))

    def steps_alone() -> None:
        given = (table.x, table.y, batches.rows, batches.sizes, mechanism.step_size, stock.CLIP)
        for _ in range(8):
            kernels.train(np.array(architecture.widths), model.copy(), *given, lambda: noise)

    batch, weights = x[: 8 * stock.BATCH].view(8, -1, INPUTS), torch.randn(8, stock.WIDTH, INPUTS)

    def products() -> None:
        for _ in range(STEPS):
            torch.bmm(torch.bmm(weights, batch.mT), batch)

    contenders = {
        "Stock Opacus": _per_model(lambda: stock.stock_epoch(stock.network(INPUTS), x, y)),
        "Opacus, ghost clipping, no DataLoader": _per_model(
            lambda: stock.ghost_epoch(stock.network(INPUTS), x, y)
        ),
        "`trainer=opacus`": _per_model(lambda: ours("opacus", 1)),
        "`trainer=fused`, one model": _per_model(lambda: ours("fused", 1)),
        f"`trainer=fused`, {STACK} stacked": _per_model(lambda: ours("fused", STACK), STACK),
    }
    if kernels.available:
        contenders |= {
            "One model, without the compiled step": _per_model(lambda: in_torch(1)),
            f"{STACK} stacked, without the compiled step": _per_model(
                lambda: in_torch(STACK), STACK
            ),
            "The compiled step, with no batches or noise to draw": _per_model(steps_alone, 8),
        }
    else:
        print("The compiled step is not available here, so `trainer=fused` runs in torch.")
    contenders["The first layer's two matrix products alone"] = _per_model(products, 8)
    print_ratios(f"One model's epoch of {ROWS:,} rows", interleaved(contenders, repeats=9))


def _per_model(work: Callable[[], None], models: int = 1) -> Callable[[], Cost]:
    work()  # warms up
    peak_mb = _working_memory(work)

    def measure() -> Cost:
        cost = timed(work)
        return Cost(cost.cpu / models, cost.wall / models, peak_mb)

    return measure


def _working_memory(work: Callable[[], None]) -> float:
    """The most that torch held at once, plus the most that Python and NumPy did.

    Neither sees the compiled step's own 0.2 MB.
    """
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    changes = [event.nbytes() for event in events if event.name() == "[memory]"]
    tracemalloc.start()
    work()
    _, traced = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return float(np.cumsum([0, *changes]).max() + traced) / 2**20


if __name__ == "__main__":
    main()
