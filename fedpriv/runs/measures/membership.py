"""Run the membership attacks on a saved run, and score them against its ground truth."""

import importlib
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import cast

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.membership import simple
from fedpriv.attacks.membership.interface import Attack, Attacker, Guesses
from fedpriv.attacks.membership.result import (
    BoundedScores,
    Controls,
    KnownLeak,
    Membership,
    MembershipBound,
    MembershipScores,
    Ties,
)
from fedpriv.attacks.membership.score import auc_figures, figures, roc_points, tied_share
from fedpriv.core import files
from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.result import Skipped
from fedpriv.core.settings.base import Observer
from fedpriv.core.settings.run import MembershipAttack, Settings
from fedpriv.core.view import View
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.bounds import bound, pooled_tradeoff, region_tradeoffs
from fedpriv.runs.measures.known_leak import known_leak
from fedpriv.runs.measures.shadow_cache import shadow_cache
from fedpriv.runs.measures.trial import Trial, draw_trial, resources_of
from fedpriv.store import truth
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

# Who can run each attack, and who does unless the settings name others.
OBSERVERS: dict[MembershipAttack, tuple[Sequence[Observer], Sequence[Observer]]] = {
    "loss": (["model"], ["model"]),
    "gap": (["model"], ["model"]),
    "shadow": (["model"], ["model"]),
    "lira": (["model", "region", "server"], ["model"]),
    "rmia": (["model", "region", "server"], ["model"]),
    "update_cosine": (["server", "region"], ["server", "region"]),
    "update_regression": (["server", "region"], ["server", "region"]),
}


def _load(name: MembershipAttack) -> Attack:
    """Import one attack alone: the simple ones do without torch."""
    if name in ("loss", "gap"):
        return simple.loss if name == "loss" else simple.gap
    return cast(Attack, importlib.import_module(f"fedpriv.attacks.membership.{name}").attack)


def measure_membership(
    run: SavedRun, settings: Settings, names: Sequence[MembershipAttack]
) -> Iterator[tuple[str, list[Membership | Skipped]]]:
    """Yield each attack's name, with a result for each of its observers."""
    regions, membership = truth.load_regions(run), settings.membership
    tradeoffs = region_tradeoffs(run)
    bounds = {region.name: bound(tradeoffs[region.name]) for region in regions}
    pooled = bound(pooled_tradeoff(run, bounds))
    # The region that attacks is the first one whose records are not at hand, or else the first.
    insider = min(run.recipe.names, key=lambda name: name in bounds)
    resources = resources_of(settings)

    def attempt(name: MembershipAttack, view: View, trial: Trial) -> Membership | Skipped:
        attack, cache = _load(name), shadow_cache(run)
        attacker = Attacker(trial.candidates, trial.population, membership, resources, cache)
        try:
            if not (trial.scored & trial.attacked(view)).any():
                raise CannotAttack("There are no held-out records to score this observer on.")
            guesses = attack(view, attacker)
        except CannotAttack as reason:
            return Skipped(observer=view.observer, skipped=str(reason))
        label = f"{name}-{view.observer}"
        list_exposed(run, label, trial, guesses, membership.list_exposed, trial.attacked(view))
        control = known_leak(attack, view, membership)
        return score(view, trial, guesses, membership.known_share, control, pooled, bounds)

    draw = partial(draw_trial, regions, run.recipe.names, membership.known_share, settings.seed)
    latest = lru_cache(maxsize=1)(draw)
    for name in names:
        trial = latest(name == "shadow")
        able, usual = OBSERVERS[name]
        wanted = [each for each in membership.observers or () if each in able] or usual
        yield name, [attempt(name, observe(run, each, insider), trial) for each in wanted]


def list_exposed(
    run: SavedRun, label: str, trial: Trial, guesses: Guesses, count: int, attacked: Bools
) -> None:
    """List the members that stand out most from non-members, for the data's owner alone."""
    if not count:
        return
    names, region = run.recipe.names, trial.candidates.region
    members = np.flatnonzero(trial.member & attacked)
    others = np.sort(guesses.scores[~trial.member & attacked])
    top = members[np.argsort(-guesses.scores[members], kind="stable")[:count]]
    above = len(others) - np.searchsorted(others, guesses.scores[top])
    files.write_csv(
        truth.private_folder(run) / f"exposed-{label}.csv",
        ["row", "region", "score", "false_positive_rate"],
        [
            (int(trial.source[i]) + 1, names[region[i]], float(guesses.scores[i]), n / len(others))
            for i, n in zip(top, above.tolist(), strict=True)
        ],
        private=True,
    )


def _knowledge(view: View, known_share: float) -> str:
    if view.observer == "model":
        sees = "the final model"
    elif view.region is not None:
        sees = f"every global model, as region {view.region} does"
    elif any(seen.updates for seen in view.rounds):
        sees = "each region's update in every round"
    else:
        sees = "the sum of the updates in every round"
    return (
        f"The attacker sees {sees}, and holds a list with {100 * known_share:g}% of each region's "
        "records, members and non-members mixed, with all their values."
    )


def score(
    view: View,
    trial: Trial,
    guesses: Guesses,
    known_share: float,
    control: KnownLeak,
    pooled: MembershipBound | None,
    bounds: dict[str, MembershipBound | None],
) -> Membership:
    twins, rows = trial.twins, trial.scored & trial.attacked(view)

    def shared(values: Doubles | Bools) -> Doubles:
        """Give identical records one value. Nothing but rounding or chance could separate them."""
        return np.asarray((np.bincount(twins, values) / np.bincount(twins))[twins][rows])

    scores = shared(np.nan_to_num(guesses.scores, posinf=1e30, neginf=-1e30))
    member = trial.member[rows]
    region, label = trial.candidates.region[rows], trial.candidates.y[rows]
    called = scores > (np.median(scores) if guesses.threshold is None else guesses.threshold)
    per_person = view.recipe.regions[0].rows_per_person

    def within(part: Bools | slice) -> MembershipScores:
        return figures(scores[part], called[part], member[part], per_person)

    shuffled = seeded_generator("shuffled membership").permutation(member)
    single = np.bincount(twins)[twins][rows] == 1
    apart = auc_figures(scores[single], member[single]) if len(set(member[single])) == 2 else None
    return Membership(
        **within(slice(None)).given(),
        **guesses.details.given(),
        observer=view.observer,
        knowledge=_knowledge(view, known_share),
        known_share=known_share,
        bound=pooled,
        roc=roc_points(scores, member),
        ties=Ties(
            tied_share=tied_share(scores, member),
            identical_share=float((~single).mean()),
            auc_ceiling=auc_figures(shared(trial.member), member).auc,
            auc_without_twins=apart.auc if apart else None,
        ),
        controls=Controls(shuffled=auc_figures(scores, shuffled, per_person), known_leak=control),
        regions={
            name: BoundedScores(**within(region == index).given(), bound=bounds[name])
            for index, name in enumerate(view.recipe.names)
            if index in region
        },
        classes={
            view.table_schema.classes[index]: within(label == index)
            for index in np.intersect1d(label[member], label[~member])
            if view.table_schema.classes
        },
    )
