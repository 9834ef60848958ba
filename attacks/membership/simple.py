"""The two attacks that only apply the final model to each candidate."""

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.membership.interface import Attacker, Guesses, final_model
from fedpriv.core.view import View
from fedpriv.models.registry import model_for


def loss(view: View, attacker: Attacker) -> Guesses:
    """Members have a lower loss: Yeom et al., "Privacy Risk in Machine Learning"."""
    model, listed = model_for(view.recipe.architecture), attacker.candidates
    # The confidence orders records as the loss does, and does not round to a tie at zero loss.
    return Guesses(model.confidence(final_model(view), listed.x, listed.y).astype(np.float64))


def gap(view: View, attacker: Attacker) -> Guesses:
    """Call a record a member when the model classifies it correctly."""
    if view.recipe.architecture.task == "regression":
        raise CannotAttack(
            "An amount is never just right or wrong. `loss` goes by how far off it is."
        )
    candidates = attacker.candidates
    predicted = model_for(view.recipe.architecture).predict(final_model(view), candidates.x)
    return Guesses((predicted == candidates.y).astype(np.float64), threshold=0.5)
