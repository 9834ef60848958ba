"""A deployed run, as its coordinator sees it: plan it with the regions, train it, score it."""

import contextlib
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.core.progress import notify
from fedpriv.core.settings.run import Settings
from fedpriv.datasets.columns import predicting
from fedpriv.datasets.schema import Schema
from fedpriv.deploy.coordinator import preflight
from fedpriv.deploy.coordinator.gathering import regions_of_run
from fedpriv.deploy.coordinator.preflight import Grid, require_fit
from fedpriv.deploy.coordinator.scoring import ask_for_scores
from fedpriv.deploy.coordinator.session import connect
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.deploy.protocol import Introduction
from fedpriv.jobs.planning import asked_epsilon
from fedpriv.jobs.training import initial_round
from fedpriv.privacy.accounting import epsilon
from fedpriv.privacy.terms import NoisySize, event_of
from fedpriv.runs.create import fresh_folder
from fedpriv.runs.measures import dispatch
from fedpriv.runs.scores import stored_scores
from fedpriv.store.observers import observe
from fedpriv.store.older import verify
from fedpriv.store.run import SavedRun, require_unused
from fedpriv.strategies.public_plan import deployed_manifest, public_schema
from fedpriv.strategies.strategy import PrivateFedAvg

Connect = Callable[[CoordinatorKit], AbstractContextManager[Grid]]


def submit(
    kit: CoordinatorKit, settings: Settings, connect: Connect = connect, target: str | None = None
) -> SavedRun:
    """Create a run and train it. Nothing is spent unless all of it fits every region's policy.

    `target` is the column to predict. By default it is the target of the kit's schema.
    """
    schema = public_schema(kit.schema_file)
    schema = schema if target is None else predicting(schema, target)
    folder = Path(settings.out).expanduser() if settings.out else fresh_folder("run")
    require_unused(folder)
    settings = settings.replace(out=str(folder))
    with contextlib.ExitStack() as last, connect(kit) as grid:
        run = _create(kit, schema, settings, folder, regions_of_run(kit, grid, settings))
        last.enter_context(_resumable(kit, run))
        _train(run, grid)
    return run


def resume(kit: CoordinatorKit, run: SavedRun, connect: Connect = connect) -> None:
    if run.manifest.origin != "deployment":
        raise FedprivError(f"{run.path} is a simulation.", "Continue it with `fedpriv resume`.")
    verify(run)
    if run.manifest.regions_schema != kit.schema():
        raise FedprivError(
            f"{run.path} has another schema than {kit.folder}.", "Use the kit that started it."
        )
    unscored = run.manifest.scored and not ((found := stored_scores(run)) and found.outcomes)
    if run.finished_rounds() < run.recipe.rounds or unscored or "utility" not in run.results():
        with _resumable(kit, run), connect(kit) as grid:
            _train(run, grid)


@contextlib.contextmanager
def _resumable(kit: CoordinatorKit, run: SavedRun) -> Iterator[None]:
    """Whatever stops the run, say how to go on."""
    command = shlex.join(
        ["fedpriv", "deploy", "submit", str(kit.folder), "--resume", str(run.path)]
    )
    advice = f"Finished rounds are saved. Once that is put right, continue with `{command}`."
    try:
        yield
    except FedprivError as error:
        own_fix = "" if isinstance(error, RunStopped) else f"{error.fix} "
        raise RunStopped(error.cause, own_fix + advice) from error
    except KeyboardInterrupt:
        notify(f"Interrupted. Finished rounds are saved: continue with `{command}`.")
        raise SystemExit(130) from None


def _create(
    kit: CoordinatorKit,
    schema: Schema,
    settings: Settings,
    folder: Path,
    said: Mapping[str, Introduction],
) -> SavedRun:
    sizes = {name: region.rows for name, region in said.items()}
    released = {name: region.size for name, region in said.items() if region.size}
    charged = _inside_epsilon(settings, released.values())
    manifest = deployed_manifest(settings, schema, sizes, charged)
    if schema != (declared := kit.schema()):
        manifest = manifest.replace(kit_schema=declared)
    # Under ckks the coordinator has no model to score.
    manifest = manifest.replace(scored=settings.aggregation.name != "ckks")
    dispatch.check(manifest.settings, manifest.training, manifest.table_schema)
    if fraction := require_fit(manifest, said):
        notify(f"The run fits. It takes at most {fraction:.1%} of a region's whole budget.")
    with SavedRun.create(folder, manifest, released) as run:
        run.save_round(initial_round(manifest))
    return run


def _inside_epsilon(settings: Settings, sizes: Iterable[NoisySize]) -> list[NoisySize]:
    """Return the dearest of the released sizes, if the run's ε is to pay for it."""
    size = min(sizes, key=lambda each: each.size_noise, default=None)
    if size is None or size.size_noise == 0 or not (target := asked_epsilon(settings.mechanism)):
        return []
    if (floor := epsilon(event_of(size), settings.mechanism.delta)) >= target:
        raise FedprivError(
            f"Before any round, ε is {floor:.2g}: a region has released its size with noise, "
            "as it declared none.",
            "Nothing was spent. Ask for a larger mechanism.epsilon.",
        )
    return [size]


def _train(run: SavedRun, grid: Grid) -> None:
    loop = preflight.deployment(run)
    PrivateFedAvg._on(loop).start(grid)
    if observe(run, "model").final_model is not None:
        ask_for_scores(run, loop, grid)
