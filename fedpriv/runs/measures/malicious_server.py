"""Run a malicious server's attacks, on replays and throw-away copies of a simulated run.

The regions answer as a node does: with its own query, on the run's records and plans.
"""

import math
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from fedpriv.app import engines
from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active.inconsistency import dead_model, tampered, tricks
from fedpriv.attacks.active.interface import Access
from fedpriv.attacks.active.membership import Aim, aim
from fedpriv.attacks.active.reconstruction import read_column, rebuild, require_countable
from fedpriv.attacks.membership.interface import Attacker, Examples, Guesses
from fedpriv.attacks.membership.result import AttackDetails, KnownLeak, Membership, MembershipBound
from fedpriv.attacks.membership.score import auc_figures
from fedpriv.attacks.results import Attempt, HiddenColumn, Inconsistency, TrapReconstruction, Trick
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.continuous_target import OUTPUT_LIMIT, STEP
from fedpriv.core.errors import RunStopped
from fedpriv.core.intervals import share_interval
from fedpriv.core.progress import track
from fedpriv.core.recipe import Architecture, Recipe
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.core.settings.run import ActiveAttack, MembershipSettings, Resources, Settings
from fedpriv.core.view import View
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.schema import Schema, fold
from fedpriv.jobs.fedavg import FedAvg, first_step
from fedpriv.jobs.training import Training, initial_round
from fedpriv.models.binned.bins import bins_of
from fedpriv.privacy.policy import LARGEST_WEIGHT
from fedpriv.privacy.randomness import SeededStream, seeded_generator
from fedpriv.queries.updates import TrainingQuery
from fedpriv.runs.bounds import bound, pooled_tradeoff, region_tradeoffs
from fedpriv.runs.measures.membership import list_exposed, score
from fedpriv.runs.measures.trial import Trial, draw_trial, leaky_federation
from fedpriv.runs.results import AttackResult
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

_AS_EXPOSED = 0.97  # of the worst region's limit, above chance
_ENOUGH_PEOPLE = 1000
_NAMED, _FEWEST_NAMED = 500, 20  # members whose hidden column is read
_EXACT = 1e-4  # in the inputs' units, where a number's range is 2: single precision's rounding
_TARGET_WITHIN = 0.01  # of a continuous target's range
_SINGLED_OUT = 0.9  # from this fraction of the sum on
_WITHIN_BINS = "A number counts as right if it lies in the right one of the model's bins."
_UNREADABLE = "The server got a ciphertext. A region's key would open it."
_NOT_CANCELLED = "do not cancel"  # in the message on masks; any other stop is no defence


def _simulated_regions(run: SavedRun) -> list[RegionRows]:
    if run.manifest.origin != "simulation":
        raise CannotAttack("A malicious server is tried on simulations only, never on real nodes.")
    return truth.load_regions(run)


def access_to(
    recipe: Recipe, schema: Schema, regions: Sequence[RegionRows], resources: Resources, *seed: int
) -> Access:
    """Return a server's access to replays. Every answer draws fresh batches and noise."""
    rows, answers = {region.name: region.train for region in regions}, count()

    def answer(region: str, architecture: Architecture, model: Floats, pooled: float) -> Doubles:
        total = np.zeros(len(model))
        for name in access.summed_with(region):
            plan = recipe.plan(name)
            if pooled > 1:
                plan = plan.replace(noise_multiplier=plan.noise_multiplier / math.sqrt(pooled))
            query = TrainingQuery(architecture=architecture, plan=plan)
            stream = SeededStream(*seed, "malicious server", next(answers))
            found = query.answer(model, rows[name], stream, resources)
            if query.is_share:
                found = query.mean_of_shares(found, recipe.plan(region).rows)
            total += found
        return total

    def ask(region: str, architecture: Architecture, model: Floats, rounds: float) -> Doubles:
        if not (np.abs(model) <= LARGEST_WEIGHT).all():
            raise CannotAttack("The trap needs larger weights than a node accepts.")
        # The mean of so many Gaussian draws is one draw with less noise.
        pooled = rounds if access.is_one_sum(region) else 1
        times = round(rounds / pooled)
        mean = np.mean([answer(region, architecture, model, pooled) for _ in range(times)], axis=0)
        if not np.isfinite(mean).all():
            raise CannotAttack("Training diverged on the trap's weights.")
        return np.asarray(mean)

    weighted = any(each.weight is not None for each in rows.values())
    access = Access(recipe, schema, ask, weighted or recipe.regions[0].class_weights is not None)
    return access


def _what_it_sees(recipe: Recipe) -> str:
    if recipe.regions[0].summed:
        return "the sum of the updates, less the colluders' own"
    if recipe.aggregation == "plain":
        return "each region's update"
    return "one region's update, as if it had singled that out of the sum"


def measure_trap_membership(run: SavedRun, settings: Settings) -> Iterator[Membership]:
    """Set the traps in replays, and score them as any membership attack."""
    recipe, schema, membership = run.recipe, run.manifest.table_schema, settings.membership
    regions, tradeoffs = _simulated_regions(run), region_tradeoffs(run)
    resources = Resources(**settings.model_dump(include=set(Resources.model_fields)))
    trial = draw_trial(regions, recipe.names, membership.known_share, settings.seed)
    if not trial.scored.any():
        raise CannotAttack("There are no held-out records to score this observer on.")
    access = access_to(recipe, schema, regions, resources, settings.seed)
    bounds = {name: bound(tradeoffs[name]) for name in recipe.names}
    asked = {name: limit for name, limit in bounds.items() if access.rounds(name)}
    named = np.bincount(trial.candidates.region[trial.scored], minlength=len(bounds)).tolist()
    aimed_at = _least_protected(asked, dict(zip(recipe.names, named, strict=True)))
    attacker = Attacker(trial.candidates, trial.population, membership, resources)
    aims, times = aim(access, attacker, trial.scored, aimed_at)
    trial = trial.take(np.concatenate([each.people for each in aims]))
    scores, members = [], []
    for number in track(range(times), "Setting traps"):
        member, rows = _redrawn(trial, regions, settings.seed, number)
        replays = access_to(recipe, schema, rows, resources, settings.seed, number)
        scores.append(_scores(aims, replays))
        members.append(member)
    label = "trap_membership-malicious_server"
    if len(set(trial.member)) == 2:
        list_exposed(run, label, trial, Guesses(scores[0]), membership.list_exposed, trial.scored)
    details = AttackDetails(replays=times * sum(len(each.replays) for each in aims))
    guesses, trial = Guesses(np.concatenate(scores), 0.0, details), trial.repeated(members)
    # A region's figures need people on both sides.
    region = trial.candidates.region
    if not len(both := np.intersect1d(region[trial.member], region[~trial.member])):
        raise CannotAttack("The people who got a trap are too few to score.")
    trial = replace(trial, scored=np.isin(region, both))
    view = View("malicious_server", None, recipe, schema, None, ())
    knowledge = (
        f"The attacker chooses the weights of every round, and sees {_what_it_sees(recipe)}. It "
        f"holds a list with {100 * membership.known_share:g}% of each region's records, and tests "
        "people of the least protected regions whom a trap can tell from the rest of that list."
    )
    if times > 1:
        knowledge += (
            f" Those are {len(members[0]):,} records, so each was tested {times} times, and "
            "which of them are members was drawn afresh each time."
        )
    pooled = bound(pooled_tradeoff(run))
    control = _known_leak(recipe.architecture.binning is not None)
    found = score(view, trial, guesses, membership.known_share, control, pooled, bounds)
    yield found.replace(knowledge=knowledge)


def _scores(aims: Sequence[Aim], access: Access) -> Doubles:
    return np.concatenate([each.scores(access) for each in aims])


def _redrawn(
    trial: Trial, regions: Sequence[RegionRows], seed: int, number: int
) -> tuple[Bools, Sequence[RegionRows]]:
    """Return who is a member in one more try, and the regions' rows then. The first is the run's.

    After that, each of the trial's people is a member on a fair coin.
    """
    if not number:
        return trial.member, regions
    member = seeded_generator(seed, "trap coins", number).random(len(trial.member)) < 0.5

    def with_members(region: RegionRows) -> RegionRows:
        stay = ~np.isin(region.train.source, trial.source[~member])
        join = np.isin(region.test.source, trial.source[member])
        if stay.all() and not join.any():
            return region
        return replace(region, train=Rows.concat([region.train.take(stay), region.test.take(join)]))

    return member, [with_members(region) for region in regions]


def _least_protected(
    bounds: Mapping[str, MembershipBound | None], people: Mapping[str, int]
) -> list[str]:
    """Return the regions that the run's limit is about, the cheapest first, and then as many of
    the next as it takes to have enough people."""
    advantage = {name: limit.auc - 0.5 if limit else 1.0 for name, limit in bounds.items()}
    level = _AS_EXPOSED * max(advantage.values())
    found: list[str] = []
    for name in sorted(advantage, key=lambda name: (-min(advantage[name], level), people[name])):
        if advantage[name] >= level or sum(people[each] for each in found) < _ENOUGH_PEOPLE:
            found.append(name)
    return found


def _known_leak(binned: bool) -> KnownLeak:
    leaky, regions = leaky_federation(binned)
    trial = draw_trial(regions, leaky.recipe.names, 1.0, 0)
    access = access_to(leaky.recipe, leaky.table_schema, regions, Resources(), 0)
    small = MembershipSettings(effort=1e-3)
    attacker = Attacker(trial.candidates, trial.population, small, Resources())
    aims, _ = aim(access, attacker, trial.scored, leaky.recipe.names)
    people = np.concatenate([each.people for each in aims])
    auc = auc_figures(_scores(aims, access), trial.member[people])
    return KnownLeak(**auc.given(), found=auc.leak)


def measure_trap_reconstruction(run: SavedRun, settings: Settings) -> Iterator[TrapReconstruction]:
    recipe, regions = run.recipe, _simulated_regions(run)
    access = access_to(recipe, run.manifest.table_schema, regions, settings, settings.seed)
    require_countable(access)
    attacked = [region for region in regions if access.rounds(region.name)]
    attacked.sort(key=lambda region: len(region.train))
    if not any(len(region.test) for region in attacked):
        raise CannotAttack("There are no held-out records to compare with.")
    if not (control := _without_noise(access, attacked[-1], settings)):
        raise CannotAttack(
            "Even without noise the traps rebuilt no row: the rounds are too few, "
            "or the categories do not set single rows apart."
        )
    by_name, found = {region.name: region for region in regions}, []
    # Under shared noise one sum is all that the server gets in a round.
    for region in track(attacked[: 1 if recipe.regions[0].summed else None], "Setting traps"):
        rows = rebuild(access, region.name, access.rounds(region.name))
        summed = [by_name[name] for name in access.summed_with(region.name)]
        train = Rows.concat([each.train for each in summed])
        test = Rows.concat([each.test for each in summed])
        guessed, *sides = (_as_compared(access, each.x, each.y) for each in (rows, train, test))
        returned = (occurs_in(side, guessed) for side in sides)
        found.append((occurs_in(guessed, sides[0]), rows.sure, *returned))
    right, sure, members, outsiders = map(np.concatenate, zip(*found, strict=True))
    per_person = recipe.regions[0].rows_per_person
    hidden, note = _hidden_column(access, attacked[0], settings.attribute.column)
    yield TrapReconstruction(
        observer="malicious_server",
        members=len(members),
        rows_returned=len(right),
        rows_right=int(right.sum()),
        sure_rows=int(sure.sum()),
        sure_right=int((right & sure).sum()),
        member_share=float(members.mean()),
        member_share_interval=share_interval(members.mean(), len(members) / per_person),
        chance_share=float(outsiders.mean()),
        chance_share_interval=share_interval(outsiders.mean(), len(outsiders) / per_person),
        control_rows=control,
        hidden_column=hidden,
        knowledge=f"The attacker chooses the weights of every round, and sees "
        f"{_what_it_sees(recipe)}. To rebuild rows it needs the schema alone. To read a hidden "
        "column, in replays of their own, it knows each person's class and other categories.",
        note=f"{_WITHIN_BINS} {note}".strip() if recipe.architecture.binning else note,
    )


def _without_noise(access: Access, region: RegionRows, settings: Settings) -> int:
    """Return how many rows come back right from one region that has no protection."""
    shared = dict.fromkeys(("clip_norm", "summed", "colluders"))
    plan = access.recipe.plan(region.name)
    plan = plan.replace(mechanism="none", noise_multiplier=0.0, share=1.0, **shared)
    recipe = access.recipe.replace(regions=[plan], schedule=[(0,)] * access.rounds(region.name))
    bare = access_to(recipe, access.schema, [region], settings, settings.seed)
    rows = rebuild(bare, region.name, recipe.rounds)
    guessed, true = (_as_compared(bare, each.x, each.y) for each in (rows, region.train))
    return int((occurs_in(guessed, true) & rows.sure).sum())


def _hidden_column(
    access: Access, region: RegionRows, column: str | None
) -> tuple[HiddenColumn | None, str]:
    """Return how well a column is read, or why not. By default it is the one with most values."""
    blocks = [
        block
        for block in Encoding(access.schema).blocks
        if block.kind == "category" and (column is None or fold(block.name) == fold(column))
    ]
    if not blocks:
        return None, "No hidden column was read: attribute.column is not one of categories."
    if (count := min(_NAMED, len(region.train), len(region.test))) < _FEWEST_NAMED:
        return None, "No hidden column was read: the smallest region has too few people."
    hidden = max(blocks, key=lambda block: len(block.categories))
    people = Rows.concat([region.train.take(slice(count)), region.test.take(slice(count))])
    # In turn, so that members and outsiders meet the same replays.
    people = people.take(np.arange(2 * count).reshape(2, count).T.ravel())
    known, values = people.x.copy(), people.x[:, hidden.start : hidden.stop].argmax(axis=1)
    known[:, hidden.start : hidden.stop] = 0
    named = Examples(known, people.y, np.zeros(2 * count, np.int64))
    right = read_column(access, region.name, named, hidden.name) == values
    members, outsiders = right.reshape(count, 2).mean(axis=0).tolist()
    independent = count / access.recipe.regions[0].rows_per_person
    found = HiddenColumn(
        column=hidden.name,
        people=count,
        member_accuracy=members,
        member_accuracy_interval=share_interval(members, independent),
        non_member_accuracy=outsiders,
        non_member_accuracy_interval=share_interval(outsiders, independent),
        baseline_accuracy=float(np.bincount(values[::2]).max() / count),
    )
    return found, ""


def _as_compared(access: Access, x: Floats, y: Ints) -> Doubles:
    """Return rows as numbers that agree within `_EXACT` if the rows count as the same.

    Clipping keeps only the sign of a residual, so then a continuous target is left out.
    """
    architecture, target = access.recipe.architecture, y.astype(np.float64)
    if architecture.amounts:
        fraction = (y * STEP / OUTPUT_LIMIT).clip(-1, 1) / 2
        target = fraction * _EXACT / _TARGET_WITHIN * (access.recipe.regions[0].clip_norm is None)
    if not architecture.binning:
        return np.column_stack([x, target])
    columns = architecture.binning.columns[: len(access.schema.features)]
    return np.column_stack([bins_of(columns, x), target])


def occurs_in(rows: Doubles, others: Doubles) -> Bools:
    """Return which rows equal one of the others."""
    if not len(rows) or not len(others):
        return np.zeros(len(rows), bool)
    distances, _ = KDTree(others).query(rows, p=np.inf, distance_upper_bound=_EXACT)
    return np.asarray(np.isfinite(distances))


def measure_inconsistency(run: SavedRun, _settings: Settings) -> Iterator[Inconsistency]:
    """Try each trick on a throw-away copy of the first training round."""
    if run.recipe.aggregation == "plain":
        raise CannotAttack("aggregation=plain shows the server every region's update anyway.")
    regions, attempts = _simulated_regions(run), []
    honest, _ = _one_round(run, regions, None)
    for trick in tricks(run.recipe):
        fraction, stopped = _one_round(run, regions, trick)
        alone = (fraction or 0) >= _SINGLED_OUT
        attempts.append(Attempt(trick=trick, part=fraction, stopped=stopped, singled_out=alone))
    note = "An update that is singled out still has its region's own noise, if there is any."
    yield Inconsistency(
        observer="malicious_server",
        honest=honest,
        attempts=tuple(attempts),
        knowledge="The attacker sends one region other terms than the rest, in one round of the "
        "real protocol. No region helps it.",
        note=note if any(each.singled_out for each in attempts) else "",
    )


def _one_round(
    run: SavedRun, regions: list[RegionRows], trick: Trick | None
) -> tuple[float | None, str | None]:
    """Return how much of the server's sum is one region's update, or else why it gets nothing."""
    recipe, last = run.recipe, first_step(run.recipe)
    target = recipe.asked(last)[0].name
    plans = [tampered(plan, trick, plan.name == target) for plan in recipe.regions]
    manifest = run.manifest.replace(
        id=uuid.uuid4().hex,
        settings=run.settings.replace(trainer="fused", randomness="seeded"),
        recipe=recipe.replace(regions=plans, schedule=recipe.schedule[:last], server=None),
    )

    class Malicious(FedAvg):
        def model_to_send(self, server_round: int, region: str, model: Floats) -> Floats:
            spared = trick != "models" or region == target or server_round < last
            return model if spared else dead_model(recipe.architecture)

    with tempfile.TemporaryDirectory(dir=truth.private_folder(run)) as folder:
        with SavedRun.create(Path(folder), manifest) as copy:
            copy.save_round(initial_round(manifest))
            for region in regions:
                truth.save_region(copy, region)
        try:
            engines.complete_here(copy, Training(copy.recipe, "fused", Malicious(), copy.round(0)))
        except RunStopped as error:
            if trick and _NOT_CANCELLED in error.cause:
                return None, "The masks did not cancel."
            raise CannotAttack(f"The round failed for another reason. {error.cause}") from error
        if not (seen := observe(copy, "server").rounds):
            return None, _UNREADABLE
        own = observe(copy, "region", target).rounds[-1].updates[target]
        return _fraction_of(seen[-1].aggregate, seen[-1].weights[target] * own.astype(float)), None


def _fraction_of(aggregate: Doubles, term: Doubles) -> float:
    """Return ‖term‖² / (‖term‖² + ‖aggregate - term‖²): 1 if the aggregate is that term alone."""
    own, rest = (float(np.square(each).sum()) for each in (term, aggregate - term))
    return own / (own + rest) if own else 0.0


MEASURES: dict[ActiveAttack, Callable[[SavedRun, Settings], Iterator[AttackResult]]] = {
    "trap_membership": measure_trap_membership,
    "trap_reconstruction": measure_trap_reconstruction,
    "inconsistency": measure_inconsistency,
}
