"""Which updates `inversion` attacks, each with the true rows that it is scored against."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from fedpriv.app.simulated import region_stream
from fedpriv.attacks.reconstruction.observation import Observation, observations, of_update
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.attacks import InversionSettings
from fedpriv.core.stored.run import SavedRun
from fedpriv.core.view import View
from fedpriv.datasets.wording import counted
from fedpriv.models.local import local_update
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.randomness import SeededStream, seeded_generator

Regions = Mapping[str, RegionRows]


@dataclass(frozen=True)
class Case:
    observation: Observation
    true: Rows


@dataclass(frozen=True)
class Selection:
    cases: list[Case]
    replay: bool
    note: str


def select(run: SavedRun, view: View, regions: Regions, settings: InversionSettings) -> Selection:
    """The saved updates where they can be inverted and scored, and otherwise a replay."""
    cases: list[Case] = []
    too_large: list[int] = []
    obstacle, kind = "This observer saw no update but its own", "update"
    for observation in observations(view, settings.round):
        kind = "update" if len(observation.plans) == 1 else "sum of updates"
        if observation.rows > settings.max_rows:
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
        return Selection(cases, False, note)
    if too_large:
        obstacle = (
            f"Each saved {kind} covers {min(too_large):,} rows or more, too many to invert "
            f"(inversion.max_rows is {settings.max_rows})"
        )
    cases = list(islice(replays(run, view, regions, settings), settings.updates))
    note = (
        f"{obstacle}. This is a worst-case replay, not a saved round: one region's single step on "
        f"{counted(max(len(case.true) for case in cases))}, with the run's own clipping and noise."
    )
    return Selection(cases, True, note)


def replays(
    run: SavedRun, view: View, regions: Regions, settings: InversionSettings, noise: bool = True
) -> Iterator[Case]:
    """One step on a small batch from each region in turn, without end."""
    model = view.rounds[settings.round - 1].before
    for number, region in enumerate(cycle(regions.values())):
        labels = (run.settings.seed, "inversion replay", number)
        size = min(settings.replay_rows, len(region.train))
        batch = region.train.take(seeded_generator(*labels).permutation(len(region.train))[:size])
        plan = run.recipe.plan(region.name).replace(rows=size, batch_size=size, steps=1)
        plan = plan if noise else plan.replace(noise_multiplier=0.0)
        stream = SeededStream(*labels, run.manifest.stream_salt)
        update = local_update(run.recipe.architecture, model, batch, mechanism_for(plan), stream)
        yield Case(of_update(view, plan, settings.round, model, update), batch)


def _true_rows(run: SavedRun, regions: Regions, observation: Observation) -> Rows | None:
    parts = [_rows_used(run, regions, plan, observation) for plan in observation.plans]
    known = [part for part in parts if part is not None]
    return Rows.concat(known) if len(known) == len(parts) else None


def _rows_used(
    run: SavedRun, regions: Regions, plan: RegionPlan, observation: Observation
) -> Rows | None:
    if plan.name not in regions:
        return None
    train = regions[plan.name].train
    if run.manifest.origin != "simulation" or run.settings.randomness != "seeded":
        certain = not observation.is_poisson and plan.batch_size * plan.steps >= len(train)
        return train if certain else None
    streams = (region_stream(run, plan.name, each.round) for each in observation.changes)
    drawn = [mechanism_for(plan).batches(len(train), stream).rows for stream in streams]
    return train.take(np.unique(np.concatenate(drawn)))
