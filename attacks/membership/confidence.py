"""How sure a model is of a record's true class."""

from fedpriv.attacks.membership.interface import Records
from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Architecture
from fedpriv.models.registry import model_for


def log_odds(architecture: Architecture, model: Floats, records: Records) -> Floats:
    """log(p / (1 - p)) of the true class, from the logits, so that it never saturates."""
    return model_for(architecture).confidence(model, records.x, records.y)
