"""Why a node could not go through with a round that its policy allows.

The node asks before it charges, and the coordinator before a run starts. Only public sizes enter:
never the true number of rows, nor a drawn batch.
"""

import math

from fedpriv.core import ckks
from fedpriv.core.recipe import Architecture, RegionPlan
from fedpriv.core.settings.run import Resources
from fedpriv.core.settings.training import AggregationName, TrainerName
from fedpriv.models.registry import model_for
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.policy import LARGEST_WEIGHT
from fedpriv.strategies.aggregation.secure import fixed_point

NODE_RESOURCES = Resources(device="cpu")

_MOST_ROUNDS = 10**6
_DEVIATIONS = 6  # one draw in 500 million lies further out


def rounds_objection(rounds: int) -> str | None:
    return f"a run has at most {_MOST_ROUNDS:,} rounds" if rounds > _MOST_ROUNDS else None


def memory_objection(
    architecture: Architecture, plan: RegionPlan, trainer: TrainerName, machine_mb: int
) -> str | None:
    needed = model_for(architecture).training_bytes(mechanism_for(plan), trainer)
    limit = machine_mb if trainer == "opacus" else NODE_RESOURCES.memory_mb
    if needed <= limit * 2**20:
        return None
    return (
        f"a round would take {math.ceil(needed / 2**20):,} MB with trainer={trainer}, and it has "
        f"{limit:,} for that (lower train.batch_size, model.hidden or the steps of a round)"
    )


def range_objection(
    plan: RegionPlan, aggregation: AggregationName, rounds: int = 1, largest_weight: float = 0.0
) -> str | None:
    """Object if `rounds` rounds of noise alone would carry a value past what can be sent."""
    reach = _DEVIATIONS * plan.update_noise
    if aggregation in ("secure", "pinned"):  # they sum updates, so nothing builds up over rounds
        limit = fixed_point.LIMIT
    else:
        limit = ckks.LIMIT if aggregation == "ckks" else LARGEST_WEIGHT
        reach = largest_weight + reach * math.sqrt(rounds)
    if reach <= limit:
        return None
    return (
        f"with their noise, values could pass ±{limit:,.0f}, the limit under "
        f"aggregation={aggregation} (lower train.learning_rate or mechanism.clip_norm)"
    )
