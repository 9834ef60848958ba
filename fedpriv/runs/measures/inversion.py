"""Run `inversion` on a saved run: choose the updates, rebuild their rows, and score them beside
the best guess that uses no gradient."""

import contextlib
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from fedpriv.app.simulated import region_stream
from fedpriv.attacks import CannotAttack
from fedpriv.attacks.reconstruction import subset_sums
from fedpriv.attacks.reconstruction.attack import Reconstruction, invert
from fedpriv.attacks.reconstruction.cells import Comparison, draw, match, schema_rows
from fedpriv.attacks.reconstruction.observation import (
    Observation,
    input_blocks,
    observations,
    of_update,
    single_observations,
)
from fedpriv.attacks.reconstruction.rare import RareBins
from fedpriv.attacks.results import Inversion, InversionScores
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import track
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.base import Observer
from fedpriv.core.settings.run import InversionSettings
from fedpriv.core.view import View
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.wording import counted
from fedpriv.models.local import local_update
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.randomness import SeededStream, seeded_generator
from fedpriv.queries.by_recipe import first_step
from fedpriv.queries.updates import TrainingQuery
from fedpriv.runs.measures.rebuilt_listing import Listing
from fedpriv.runs.measures.rebuilt_rows import BatchScore, score_batch, summarise
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun, installed_versions

_MADE_UP_ROWS = 2000
_SPREAD_ROWS = 20_000  # from each region: enough for the columns' standard deviations
_CONTROLS = 2
_RARE_ROWS = 2  # for each update that the settings ask for
_FINISHED = "private/inversion"

Regions = Mapping[str, RegionRows]


class Case(NamedTuple):
    observation: Observation
    true: Rows


def measure_inversion(run: SavedRun, settings: InversionSettings) -> Iterator[Inversion]:
    """Yield the result so far after each update, marked `partial`, and then each observer's."""
    regions = {region.name: region for region in truth.load_regions(run)}
    if run.recipe.architecture.module:
        raise CannotAttack("This attack is built for fedpriv's own models, and not for a module.")
    usual: list[Observer] = ["server", "region"] if run.recipe.architecture.binning else ["server"]
    bench, finished = _Bench(run, regions, settings), list[Inversion]()
    for observer in [settings.observer] if settings.observer else usual:
        view = observe(run, observer, next(iter(regions)))
        if not view.rounds:
            raise CannotAttack("The updates are encrypted, and this observer has no key.")
        cases, replay, note = _select(run, view, regions, bench.settings)
        if replay and finished and finished[0].replay:  # a replay is the same for everybody
            result = finished[0].replace(observer=observer, note=note)
        else:
            listing = f"reconstruction-{observer}.csv" if finished else "reconstruction.csv"
            for result in bench.results(view, cases, replay, note, listing):
                yield result.replace(partial=True)
        if replay and run.recipe.architecture.binning:
            result = result.replace(rare_rows=bench.rare_rows(view))
        finished.append(result)
    if any(plan.noise_multiplier for plan in run.recipe.regions):
        control = bench.control(view)
        finished = [each.replace(control_accuracy=control) for each in finished]
    yield from finished
    shutil.rmtree(run.path / _FINISHED, ignore_errors=True)


class _Bench:
    """What every observer's attack on a run shares: its prior, and how its rows are scored."""

    def __init__(self, run: SavedRun, regions: Regions, settings: InversionSettings) -> None:
        recipe, self.encoding = run.recipe, Encoding(run.manifest.table_schema)
        # Until `additive` has taken a step, a residual tells no two rows of a class apart.
        telling = min(first_step(recipe) + (recipe.architecture.kind == "additive"), recipe.rounds)
        self.run, self.regions = run, regions
        self.settings = settings.replace(round=max(settings.round, telling))
        self.prior, self.others, self.knowledge = _prior(run, regions, settings.known_rows)
        trained = Rows.concat([each.train.take(slice(_SPREAD_ROWS)) for each in regions.values()])
        self.comparison = Comparison.from_rows(self.encoding.blocks, trained.x)
        if recipe.architecture.amounts:
            self.comparison = self.comparison.with_target(trained.y)
        self.columns = [block.name for block in self.encoding.blocks]

    def results(
        self, view: View, cases: Sequence[Case], replay: bool, note: str, listing: str
    ) -> Iterator[Inversion]:
        """Yield the result after each case. `listing` shows each true row above its rebuilt one."""
        file = Listing(truth.private_folder(self.run) / listing, self.encoding)
        scores, methods = list[BatchScore](), Counter[str]()
        settings = self.settings.replace(observer=view.observer)
        for number, (observation, true) in enumerate(track(cases, "Rebuilding rows")):
            rebuilt = _rebuild(self.run, settings, number, observation, self.prior)
            generator = seeded_generator("inversion baseline", number)
            scores.append(score_batch(self.comparison, true, rebuilt, self.others, generator))
            methods[rebuilt.method] += 1
            file.add(f"replay {number + 1}" if replay else number + 1, true, rebuilt, scores[-1])
            silent = (
                f" In {methods['prior alone']} of {len(scores)} cases it could only guess, because "
                "the update was zero or the model had diverged."
            )
            yield Inversion(
                **summarise(scores, self.columns).given(),
                observer=view.observer,
                replay=replay,
                note=note + silent if methods["prior alone"] else note,
                knowledge=self.knowledge,
                round=settings.round,
                batches=len(scores),
                rows_per_batch=sum(len(each.right) for each in scores) / len(scores),
                methods=methods,
            )

    def control(self, view: View) -> float:
        """Return the fraction of cells that come back from a replay without the noise."""
        replays, right = _replays(self.run, view, self.regions, self.settings, noisy=False), []
        for quiet, true in islice(replays, _CONTROLS):
            rebuilt = invert(
                quiet, self.prior, self.settings, seeded_generator("inversion control")
            )
            right.append(match(self.comparison, true.x, rebuilt.x)[1].mean())
        return float(np.mean(right))

    def rare_rows(self, view: View) -> InversionScores | None:
        """Score one row from each of the emptiest bins. The baselines know its bin as well."""
        if not next(single_observations(view, 1), None):
            return None
        bins, generator, scores = RareBins(view), seeded_generator("rare bins"), list[BatchScore]()
        if not (own := [self.regions[p.name].train for p in bins.plans if p.name in self.regions]):
            return None
        rows, others = Rows.concat(own), draw(self.others, _MADE_UP_ROWS, generator)
        places, unsure = bins.model.bins(rows), np.zeros((1, len(self.columns)))
        unscored = np.ones(len(rows), bool)
        for column, bin_ in bins.rarest(len(self.columns)):
            if not len(inside := np.flatnonzero((places[:, column] == bin_) & unscored)[:1]):
                continue
            unscored[inside] = False
            x, y, _ = bins.rebuild(bins.moved(self.prior, column, bin_), bin_, generator)
            rebuilt, guesses = (
                Reconstruction(x, y, unsure, "rare bin"),
                bins.moved(others, column, bin_),
            )
            scores.append(
                score_batch(self.comparison, rows.take(inside), rebuilt, guesses, generator)
            )
            if len(scores) == _RARE_ROWS * self.settings.updates:
                break
        return summarise(scores, self.columns).replace(columns={}) if scores else None


def _prior(run: SavedRun, regions: Regions, known_rows: int) -> tuple[Rows, Rows, str]:
    """Return the attacker's rows, the baselines' rows that include them, and that in words."""
    generator, schema = seeded_generator("inversion prior"), run.manifest.table_schema
    blocks = input_blocks(schema, run.recipe.architecture)
    held_out = Rows.concat([region.test for region in regions.values()])
    made_up = schema_rows(blocks, len(schema.classes), _MADE_UP_ROWS, generator)
    count = min(known_rows, len(held_out))
    extra = f", and {count:,} rows of other people" if count else ""
    return (
        draw(held_out, count, generator) if count else made_up,
        held_out if len(held_out) else made_up,
        f"The attacker knows the public schema and settings{extra}, but no label.",
    )


def _select(
    run: SavedRun, view: View, regions: Regions, settings: InversionSettings
) -> tuple[list[Case], bool, str]:
    """Return the cases, whether they are replays, and a note: the saved updates where they can be
    inverted and scored, and otherwise replays."""
    cases: list[Case] = []
    too_large: list[int] = []
    obstacle, kind = "This observer saw no update but its own", "update"
    most, limit = settings.max_rows, "inversion.max_rows"
    if run.recipe.architecture.kind == "additive" and most > subset_sums.MOST_ROWS:
        most, limit = subset_sums.MOST_ROWS, "the limit under additive"
    for observation in observations(view, settings.round):
        kind = "update" if len(observation.plans) == 1 else "sum of updates"
        if observation.rows > most:
            too_large.append(observation.rows)
        elif (true := _true_rows(run, regions, observation)) is None:
            obstacle = "Which rows the saved updates used is not known, so they cannot be scored"
        elif len(true):
            cases.append(Case(observation, true))
        else:
            obstacle = "The saved updates drew no row"
        if len(cases) == settings.updates:
            break
    if cases:
        rows = round(np.mean([len(case.true) for case in cases]))
        left_out = " Larger ones were left out." if too_large else ""
        note = f"Rebuilt from the saved rounds, with {counted(rows)} in each {kind}.{left_out}"
        return cases, False, note
    if too_large:
        obstacle = (
            f"Each saved {kind} covers {min(too_large):,} rows or more, too many to invert "
            f"({limit} is {most})"
        )
    cases = list(islice(_replays(run, view, regions, settings), settings.updates))
    note = (
        f"{obstacle}. This is a worst-case replay, not a saved round: one region's single step on "
        f"{counted(max(len(case.true) for case in cases))}, with the run's own clipping and noise."
    )
    return cases, True, note


def _replays(
    run: SavedRun, view: View, regions: Regions, settings: InversionSettings, noisy: bool = True
) -> Iterator[Case]:
    """One step on a small batch from each region in turn, without end."""
    model = view.rounds[settings.round - 1].before
    for number, region in enumerate(cycle(each for each in regions.values() if len(each.train))):
        labels = (run.settings.seed, "inversion replay", number)
        size = min(settings.replay_rows, len(region.train))
        batch = region.train.take(seeded_generator(*labels).permutation(len(region.train))[:size])
        plan = run.recipe.plan(region.name).unshared(whole_noise=True)  # as in the opened sum
        plan = plan.replace(rows=size, batch_size=size, steps=1)
        plan = plan if noisy else plan.replace(noise_multiplier=0.0)
        stream = SeededStream(*labels, run.manifest.stream_salt)
        update = local_update(run.recipe.architecture, model, batch, mechanism_for(plan), stream)
        yield Case(of_update(view, plan, settings.round, model, update), batch)


def _true_rows(run: SavedRun, regions: Regions, observation: Observation) -> Rows | None:
    """Return the rows behind an observation, if this copy of the run can tell which they were."""
    seeded, parts = run.manifest.origin == "simulation" and run.settings.randomness == "seeded", []
    for plan in observation.plans:
        if plan.name not in regions:
            return None
        train = regions[plan.name].train
        if seeded:
            query = TrainingQuery(architecture=run.recipe.architecture, plan=plan)
            streams = (region_stream(run, plan.name, c.round, query) for c in observation.changes)
            everyone = np.arange(len(train))
            drawn = [mechanism_for(plan).draw(train, everyone, stream).rows for stream in streams]
            train = train.take(np.unique(np.concatenate(drawn)))
        elif observation.is_poisson or plan.batch_size * plan.steps < len(train):
            return None
        parts.append(train)
    return Rows.concat(parts)


def _rebuild(
    run: SavedRun, settings: InversionSettings, number: int, observation: Observation, prior: Rows
) -> Reconstruction:
    """Rebuild one update's rows, and keep them so that an interrupted attack need not again."""
    key = files.digest([settings.to_dict(), installed_versions()])
    name = f"{_FINISHED}/{key[:16]}-{number}.safetensors"
    with contextlib.suppress(FedprivError):  # missing or damaged: it is only a saving of time
        tensors, notes = run.read_tensors(name)
        return Reconstruction(**tensors, method=notes["method"])
    rebuilt = invert(observation, prior, settings, seeded_generator("inversion", number))
    tensors = {"x": rebuilt.x, "y": rebuilt.y, "confidence": rebuilt.confidence}
    run.write_tensors(name, tensors, {"method": rebuilt.method})
    return rebuilt
