"""How sure a model is of a record's true class."""

import torch

from fedpriv.attacks.membership.interface import Records
from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Architecture
from fedpriv.models.dense.network import logits

_LARGEST = 1e4  # a diverged model's outputs stay comparable


def log_odds(architecture: Architecture, model: Floats, records: Records) -> Floats:
    """log(p / (1 - p)) of the true class, from the logits, so that it never saturates."""
    outputs = torch.from_numpy(logits(architecture, model, records.x)).T.contiguous()
    labels = torch.from_numpy(records.y)[None]
    own = outputs.gather(0, labels)[0]
    others = outputs.scatter_(0, labels, -torch.inf).logsumexp(dim=0)
    return (own - others).nan_to_num_().clamp_(-_LARGEST, _LARGEST).numpy()
