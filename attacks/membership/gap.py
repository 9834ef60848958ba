"""Call a record a member when the model classifies it correctly."""

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.membership.interface import Attacker, Guesses, final_model
from fedpriv.core.view import View
from fedpriv.models.registry import model_for


def attack(view: View, attacker: Attacker) -> Guesses:
    if view.recipe.architecture.amounts:
        raise CannotAttack(
            "An amount is never just right or wrong. `loss` goes by how far off it is."
        )
    candidates = attacker.candidates
    predicted = model_for(view.recipe.architecture).predict(final_model(view), candidates.x)
    return Guesses((predicted == candidates.y).astype(np.float64), threshold=0.5)
