"""Call a record a member when the model classifies it correctly."""

import numpy as np

from fedpriv.attacks.membership.interface import Attacker, Guesses, final_model
from fedpriv.core.view import View
from fedpriv.models.dense.network import logits

OBSERVERS = USUAL = ("model",)


def attack(view: View, attacker: Attacker) -> Guesses:
    candidates = attacker.candidates
    predicted = logits(view.recipe.architecture, final_model(view), candidates.x).argmax(axis=1)
    return Guesses((predicted == candidates.y).astype(np.float64), threshold=0.5)
