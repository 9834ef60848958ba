"""Members have a lower loss: Yeom et al., "Privacy Risk in Machine Learning"."""

import numpy as np

from fedpriv.attacks.membership.interface import Attacker, Guesses, final_model
from fedpriv.core.view import View
from fedpriv.models.registry import model_for


def attack(view: View, attacker: Attacker) -> Guesses:
    model, listed = model_for(view.recipe.architecture), attacker.candidates
    # The confidence orders records as the loss does, and does not round to a tie at zero loss.
    return Guesses(model.confidence(final_model(view), listed.x, listed.y).astype(np.float64))
