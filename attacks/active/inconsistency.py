"""`inconsistency`: make all but one region's part of a hidden sum small.

Pasquini et al., "Eluding Secure Aggregation in Federated Learning via Model Inconsistency". Every
request stays within what a node's default policy accepts.
"""

import numpy as np

from fedpriv.attacks.results import Trick
from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Architecture, Recipe, RegionPlan
from fedpriv.models.dense.network import layers

_SMALLEST_RATE, _MANY_STEPS = 1e-6, 400


def tricks(recipe: Recipe) -> list[Trick]:
    """Return the tricks that a request can carry under this run's aggregation and mechanism."""
    found: list[Trick] = ["learning_rates"]
    if recipe.aggregation != "ckks":  # there the model is a ciphertext
        found.insert(0, "models")
    if not recipe.regions[0].summed:  # there a round is always one step
        found.append("steps")
    return found


def dead_model(architecture: Architecture) -> Floats:
    """Return weights under which no hidden unit fires, so that only the last bias can learn."""
    model = np.zeros(architecture.size, np.float32)
    if architecture.kind == "dense":
        for _, bias in layers(architecture, model)[:-1]:
            bias[:] = -1e3
    return model


def tampered(plan: RegionPlan, trick: Trick | None, is_target: bool) -> RegionPlan:
    """Return the plan that a region is sent."""
    if trick == "learning_rates" and not is_target:
        return plan.replace(learning_rate=_SMALLEST_RATE)
    if trick == "steps" and is_target:
        return plan.replace(steps=max(plan.steps, _MANY_STEPS), batch_size=min(plan.batch_size, 32))
    if trick == "steps":  # one large batch has little noise
        return plan.replace(steps=1, batch_size=min(plan.rows, 16_384))
    return plan
