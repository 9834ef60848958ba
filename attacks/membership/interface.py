"""What goes into a membership attack, and what comes out.

An attack is a module with `attack(view, attacker) -> Guesses`. `runs.measures.membership` names
each, and who can run it.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.membership.result import AttackDetails
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.files import Tensors
from fedpriv.core.recipe import Recipe
from fedpriv.core.rows import Rows
from fedpriv.core.settings.attacks import MembershipSettings
from fedpriv.core.settings.run import Resources
from fedpriv.core.view import View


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

    def twins(self) -> Ints:
        """Return one number for each set of records with the same region, features and class."""
        numbers: dict[tuple[int, int, bytes], int] = {}
        contents = (hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in self.x)
        keys = zip(self.region.tolist(), self.y.tolist(), contents, strict=True)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)

    def by_region(self, recipe: Recipe) -> dict[str, Ints]:
        """Return the positions of each region's records, for regions that have any."""
        present = np.unique(self.region)
        return {recipe.names[index]: np.flatnonzero(self.region == index) for index in present}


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

    def member_share(self, recipe: Recipe) -> Doubles:
        """For each region, the expected share of members on its list. Sizes are public."""
        listed = np.bincount(self.candidates.region, minlength=len(recipe.regions))
        members = np.array([plan.rows for plan in recipe.regions]) * self.settings.known_share
        return np.asarray(np.clip(members / np.maximum(listed, 1), 0.01, 0.99))


@dataclass(frozen=True)
class Guesses:
    scores: Doubles  # one for each candidate; higher means more likely a member
    threshold: float | None = None  # a member scores above it; None calls the upper half members
    details: AttackDetails = field(default_factory=AttackDetails)


def final_model(view: View) -> Floats:
    if view.final_model is None:
        raise CannotAttack("This observer holds only ciphertexts, and sees no model.")
    return view.final_model


def require_rounds(view: View) -> None:
    if not view.rounds:
        raise CannotAttack("This observer sees no round in the clear.")
