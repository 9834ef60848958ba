"""What goes into a membership attack, and what comes out.

An attack is a module with `attack(view, attacker) -> Guesses`. `runs.measures.membership` names
each, and who can run it.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.membership.result import AttackDetails
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.files import Tensors
from fedpriv.core.recipe import Recipe
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import MembershipSettings, Resources
from fedpriv.core.view import View
from fedpriv.queries.query import Query


@dataclass(frozen=True)
class Examples:
    """Records in an order that says nothing, without their place in the user's table."""

    x: Floats
    y: Ints
    region: Ints  # position in the recipe's regions

    def __len__(self) -> int:
        return len(self.y)

    def take(self, which: Ints | Bools | slice) -> "Examples":
        return Examples(self.x[which], self.y[which], self.region[which])

    def as_table(self) -> Rows:
        return Rows(self.x, self.y, np.arange(len(self)))

    @cached_property
    def twins(self) -> Ints:
        """One number for each set of records with the same region, features and class."""
        return groups_of(np.column_stack([self.region, self.y, groups_of(self.x)]))

    def positions_in(self, recipe: Recipe, regions: Iterable[str]) -> Ints:
        """Return the positions of these regions' records."""
        return np.flatnonzero(np.isin(self.region, [recipe.names.index(name) for name in regions]))

    def by_region(self, recipe: Recipe) -> dict[str, Ints]:
        """Return the positions of each region's records, for regions that have any."""
        present = np.unique(self.region)
        return {recipe.names[index]: np.flatnonzero(self.region == index) for index in present}


def groups_of(values: Floats | Ints) -> Ints:
    """Return one number for each set of equal rows, counted in the order of their first rows."""
    numbers: dict[bytes, int] = {}
    keys = (hashlib.sha256(row.tobytes()).digest() for row in values)  # a wide row is large
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


# Given a key and a computation, returns what that computation gave before, or runs it.
Remember = Callable[[str, Callable[[], Tensors]], Tensors]


@dataclass(frozen=True)
class Attacker:
    """All that an attack has besides its observer's view."""

    candidates: Examples  # members and non-members, mixed
    population: Examples  # more records of the same kind, none of them a member; may be empty
    settings: MembershipSettings
    resources: Resources
    remember: Remember = lambda key, compute: compute()

    def member_fraction(self, recipe: Recipe) -> Doubles:
        """For each region, the expected fraction of members on its list. Sizes are public."""
        listed = np.bincount(self.candidates.region, minlength=len(recipe.regions))
        members = np.array([plan.rows for plan in recipe.regions]) * self.settings.known_share
        return np.asarray(np.clip(members / np.maximum(listed, 1), 0.01, 0.99))


@dataclass(frozen=True)
class Guesses:
    scores: Doubles  # one for each candidate; higher means more likely a member
    threshold: float | None = None  # a member scores above it; None calls the upper half members
    details: AttackDetails = field(default_factory=AttackDetails)


Attack = Callable[[View, Attacker], Guesses]


def final_model(view: View) -> Floats:
    if view.final_model is None:
        raise CannotAttack("This observer holds only ciphertexts, and sees no model.")
    return view.final_model


def require_rounds(view: View) -> None:
    if not view.rounds:
        raise CannotAttack("This observer sees no round in the clear.")


@dataclass(frozen=True)
class Release:
    number: int  # of the round
    before: Floats
    update: Floats  # the regions' updates, weighted and added
    weights: dict[str, float]
    queries: Mapping[str, Query] = field(default_factory=dict)  # what each region was asked

    def is_sparse(self, recipe: Recipe) -> bool:
        """Return whether its zeros are coordinates that the sender left out."""
        alone = list(self.weights.values()) == [1.0]
        return alone and recipe.plan(next(iter(self.weights))).share < 1


def release_series(view: View) -> list[list[Release]]:
    """Return a series for each region whose updates were seen, and one for the sum of the others.

    A region that observes takes its own update out of the sum, and has no series for it.
    """
    series: dict[str | None, list[Release]] = {}
    for seen in view.rounds:
        for name in seen.updates.keys() - {view.region}:
            update, sent = seen.updates[name], seen.sent_to(name)
            alone = Release(seen.number, sent, update, {name: 1.0}, seen.queries)
            series.setdefault(name, []).append(alone)
        if hidden := {n: weight for n, weight in seen.weights.items() if n not in seen.updates}:
            known = sum(seen.weights[name] * update for name, update in seen.updates.items())
            total = seen.aggregate.astype(np.float32)
            rest = Release(seen.number, seen.sent_to(*hidden), total - known, hidden, seen.queries)
            series.setdefault(None, []).append(rest)
    return [series[name] for name in [*view.recipe.names, None] if name in series]


def senders(series: list[Release]) -> set[str]:
    return {name for release in series for name in release.weights}


def listed_series(view: View, attacker: Attacker) -> list[tuple[list[Release], Ints]]:
    """Return each series that may hold a candidate, with the positions of those that it may."""
    require_rounds(view)
    return [
        (series, rows)
        for series in release_series(view)
        if len(rows := attacker.candidates.positions_in(view.recipe, senders(series)))
    ]
