"""One model's part in a round: the input that every trainer takes."""

from dataclasses import dataclass

from fedpriv.core.arrays import Floats, Ints
from fedpriv.privacy.mechanisms import Mechanism
from fedpriv.privacy.randomness import Stream


@dataclass(frozen=True)
class LocalJob:
    """The stream yields the batches first, then each step's noise, then the release's."""

    model: Floats  # where training starts
    members: Ints  # the rows of the table that this model trains on
    mechanism: Mechanism
    stream: Stream
