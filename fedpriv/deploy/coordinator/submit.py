"""A deployed run, as its coordinator sees it: plan it with the regions, train it, score it."""

import contextlib
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from dp_accounting import ComposedDpEvent, DpEvent

from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.core.progress import notify
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.run import Settings
from fedpriv.deploy.coordinator import preflight
from fedpriv.deploy.coordinator.preflight import Grid, require_fit
from fedpriv.deploy.coordinator.scoring import ask_for_scores
from fedpriv.deploy.coordinator.session import connect
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.deploy.protocol import Introduction
from fedpriv.models.planning import asked_epsilon, rounds_to_plan_for
from fedpriv.privacy.accounting import epsilon, training_event
from fedpriv.privacy.calibration import calibrated
from fedpriv.privacy.queries import event_of
from fedpriv.privacy.sizes import NoisySize
from fedpriv.runs.create import fresh_folder
from fedpriv.runs.integrity import verify
from fedpriv.runs.measures import dispatch
from fedpriv.runs.scores import expect_scores, stored_scores
from fedpriv.store.observers import observe
from fedpriv.store.run import Manifest, SavedRun, require_unused
from fedpriv.strategies import quorum
from fedpriv.strategies.public_plan import deployed_manifest, initial_round, public_schema
from fedpriv.strategies.transport import NOT_CONNECTED

Connect = Callable[[CoordinatorKit], AbstractContextManager[Grid]]

_PATIENCE_SECONDS = 30  # for the other regions, once a quorum is there


def submit(kit: CoordinatorKit, settings: Settings, connect: Connect = connect) -> SavedRun:
    """Create a run and train it. Nothing is spent unless all of it fits every region's policy."""
    folder = Path(settings.out).expanduser() if settings.out else fresh_folder("run")
    require_unused(folder)
    settings = settings.replace(out=str(folder))
    with contextlib.ExitStack() as last, connect(kit) as grid:
        run = _create(kit, settings, folder, _gather(kit, grid, settings))
        last.enter_context(_resumable(kit, run))
        _train(run, grid)
    return run


def resume(kit: CoordinatorKit, run: SavedRun, connect: Connect = connect) -> None:
    if run.manifest.origin != "deployment":
        raise FedprivError(f"{run.path} is a simulation.", "Continue it with `fedpriv resume`.")
    verify(run)
    if run.manifest.table_schema != kit.schema():
        raise FedprivError(
            f"{run.path} has another schema than {kit.folder}.", "Use the kit that started it."
        )
    # Format 1 kept no noisy tables, and under ckks the coordinator has no model to score.
    scored = run.manifest.format == 1 or run.recipe.aggregation == "ckks"
    scored |= bool((found := stored_scores(run)) and found.outcomes)
    if run.finished_rounds() < run.recipe.rounds or not (scored and "utility" in run.results()):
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


def _gather(kit: CoordinatorKit, grid: Grid, settings: Settings) -> dict[str, Introduction]:
    """The regions of the new run: all that are admitted, or with a quorum, all that are ready."""
    names, timeout = list(kit.admitted()), settings.federation.timeout
    if (awaited := kit.awaited()) and not settings.federation.quorum:
        raise FedprivError(
            f"No key has been admitted for {', '.join(awaited)}.",
            "Get each one's node.pub, and use `fedpriv deploy admit`. To go without them, "
            "revoke them or set federation.quorum.",
        )
    needed = settings.federation.quorum or max(1, len(names))
    if settings.aggregation.name == "pinned":  # among many offices, one is always down
        needed = settings.federation.quorum or min(quorum.quorum(settings, len(names)), needed)
    if needed > len(names):
        raise FedprivError(
            f"The run needs {needed} regions, and {len(names)} are admitted.",
            "Lower federation.quorum, or use `fedpriv deploy admit`.",
        )
    deadline = time.monotonic() + timeout
    while True:
        preflight.wait_for(grid, names, needed, max(0.0, deadline - time.monotonic()))
        patience = min(timeout, _PATIENCE_SECONDS) * (needed < len(names))
        preflight.wait_for(grid, names, len(names), patience)
        replies = preflight.greet(grid, names, kit.schema_digest(), timeout)
        # A starting node signs in and out once to try its key, and so can seem ready too soon.
        online, ready = preflight.connected(grid), len(replies.valid)
        expected = sum(
            why == NOT_CONNECTED or n not in online for n, why in replies.failures.items()
        )
        if not ready < needed <= ready + expected or time.monotonic() >= deadline:
            break
    if len(replies.valid) < needed:
        raise FedprivError(
            f"{len(replies.valid)} of the {needed} regions that the run needs are ready: "
            f"{quorum.listed(replies.failures)}.",
            "Nothing was spent. Put that right, or set federation.quorum to start without them.",
        )
    if replies.failures:
        notify(f"The run leaves out some regions: {quorum.listed(replies.failures)}.")
    return replies.valid


def _create(
    kit: CoordinatorKit, settings: Settings, folder: Path, said: Mapping[str, Introduction]
) -> SavedRun:
    sizes = {name: region.rows for name, region in said.items()}
    manifest = deployed_manifest(settings, public_schema(kit.schema_file), sizes)
    released = {name: region.size for name, region in said.items() if region.size}
    manifest = manifest.replace(recipe=_with_room_for(released.values(), manifest))
    dispatch.check(manifest.settings, manifest.recipe, manifest.table_schema)
    if share := require_fit(settings, manifest.recipe, said):
        notify(f"The run fits. It takes at most {share:.1%} of a region's whole budget.")
    with SavedRun.create(folder, manifest) as run:
        run.save_round(initial_round(manifest))
        if released:
            run.save_size_noises({name: size.size_noise for name, size in released.items()})
    return run


def _with_room_for(sizes: Iterable[NoisySize], manifest: Manifest) -> Recipe:
    """Return the recipe with so much more noise that the released sizes fit inside its ε."""
    recipe, mechanism = manifest.recipe, manifest.settings.mechanism
    size = min(sizes, key=lambda each: each.size_noise, default=None)
    if size is None or size.size_noise == 0 or asked_epsilon(mechanism) is None:
        return recipe
    draft = [event_of(cost)] if (cost := manifest.table_schema.cost) else []

    def spent(*events: DpEvent) -> float:
        return epsilon(ComposedDpEvent([*events, *draft]), mechanism.delta)

    rounds = rounds_to_plan_for(recipe.regions, recipe.schedule)
    target = max(map(spent, map(training_event, recipe.regions, rounds)))
    if (floor := spent(size.event())) >= target:
        raise FedprivError(
            f"Before any round, ε is {floor:.2g}: a region has released its size with noise, "
            "as it declared none.",
            "Nothing was spent. Ask for a larger mechanism.epsilon.",
        )
    plans = calibrated(
        recipe.regions, rounds, lambda event: spent(event, size.event()) / target, f"ε = {target:g}"
    )
    return recipe.replace(regions=plans)


def _train(run: SavedRun, grid: Grid) -> None:
    if run.recipe.aggregation != "ckks":  # so that a run that is killed before them says so
        expect_scores(run)
    preflight.Deployment(out=run.path).start(grid)
    if observe(run, "model").final_model is not None:
        ask_for_scores(run, grid)
