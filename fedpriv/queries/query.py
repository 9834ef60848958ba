"""What every query is: plain data with a tag, which travels and is logged as it is."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.files import Json, digest
from fedpriv.core.settings.base import Frozen
from fedpriv.core.settings.run import Resources, Settings
from fedpriv.core.settings.training import AggregationName
from fedpriv.datasets.schema import Schema
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.randomness import Stream
from fedpriv.privacy.snapping import grid_step
from fedpriv.privacy.terms import GaussianNoise, Terms, event_of

if TYPE_CHECKING:
    from dp_accounting import DpEvent

# The rows that a query reads. "train" and "test" are `Rows` of different people, and "whole" is
# the `Columns` of them all.
Part = Literal["train", "test", "whole"]
Labels = tuple[int | str, ...]

NODE_RESOURCES = Resources(device="cpu")
_MOST_NOISE = 1e9


@dataclass(frozen=True)
class Node:
    """The public facts about a real region that decide whether it answers a query."""

    name: str
    schema: Schema
    policy: Policy
    memory_mb: int  # the machine's
    compiled: bool  # whether it has the compiled step
    rows: int | None = None  # its declared or noisy size, if it has told one


class Query(Frozen):
    """A request for one vector, computed from a region's rows and protected by noise."""

    kind: str  # each subclass has its own, as the default

    part: ClassVar[Part] = "train"
    is_update: ClassVar[bool] = False  # whether the answer is to be added to the model
    # A masked sum holds values of a limited size, so the answer enters it divided by this.
    masked_unit: ClassVar[float] = 1.0

    @property
    @abstractmethod
    def terms(self) -> Terms:
        """What a ledger charges for, and records."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of the answer."""

    @property
    @abstractmethod
    def sensitivity(self) -> float:
        """The most that one person moves each noised sum, in the answer's units and in L2 norm."""

    @property
    @abstractmethod
    def stddev(self) -> float:
        """The standard deviation of the noise in each value of the answer."""

    @abstractmethod
    def answer(
        self, model: Floats, rows: Any, stream: Stream, resources: Resources
    ) -> NDArray[Any]:
        """Return the protected answer. With a secure stream it lies on a public grid.

        `model` came with the query, and is empty unless `model_size` says otherwise.
        """

    @abstractmethod
    def objection(self, node: Node, aggregation: AggregationName, round_number: int) -> str | None:
        """Return why the node must refuse this query, whatever is left of its budget."""

    @abstractmethod
    def dither(self, answer: NDArray[Any], model: Floats, stream: Stream) -> Doubles:
        """Return `answer` off its grid, so that a hidden sum cannot be split into its terms."""

    @abstractmethod
    def mean_of_shares(self, total: Ints, weight: int) -> Doubles:
        """Return the mean answer from the sum of shares, whose regions have so much weight."""

    @abstractmethod
    def among(self, regions: int) -> Self:
        """Return the query with its share of the noise sized for a sum of so many regions."""

    @abstractmethod
    def common_terms(self) -> Json:
        """Return all that must be equal among the regions of a hidden sum, or its masks stay on.

        Noise that a region adds for itself may differ: more of it only hides its answer better.
        """

    @property
    def question(self) -> str:
        """What a policy must list under `questions` to answer this: by default its kind."""
        return self.kind

    @property
    def is_share(self) -> bool:
        """Whether the answer has only a share of its noise, in integers that add up exactly."""
        return self.terms.summed is not None

    @property
    def dtype(self) -> type[np.generic]:
        return np.int64

    @property
    def model_size(self) -> int:
        """The length of the flat model that is sent with the query."""
        return 0

    @property
    def weight(self) -> int:
        """The one weight that this answer may have in a sum whose weights are not all equal."""
        return 1

    @property
    def is_sparse(self) -> bool:
        """Whether only a part of the answer is sent, and the rest is 0."""
        return False

    def event(self) -> "DpEvent":
        """Return what one answer costs."""
        return event_of(self.terms)

    def prepare(self) -> str | None:
        """Load what the answer needs, before it is paid for. Return why that failed, if it did."""
        return None

    def objection_to_model(self, model: Floats, aggregation: AggregationName) -> str | None:
        """Return why a node must refuse the model that came with the query."""
        return None

    def seed_labels(self, settings: Settings, salt: str, region: str, round_number: int) -> Labels:
        """Return what seeds the noise in a seeded simulation. No two questions may share it."""
        return settings.seed, salt, region, round_number, digest(self.to_dict())


class GaussianSum(Query):
    """A sum over a region's rows with Gaussian noise, rounded to whole numbers.

    A subclass gives the sum's `size`, its `exact` value, and `row_norm` if that is not 1.
    """

    noise: GaussianNoise

    masked_unit: ClassVar[float] = 1024.0  # so that a region may count 268 million in a cell

    @abstractmethod
    def exact(self, model: Floats, rows: Any) -> Ints | Doubles:
        """Return the sum without noise. No row may decide what another adds to it."""

    @property
    def row_norm(self) -> float:
        """The most that one row adds to the sum, in L2 norm."""
        return 1.0

    @property
    def terms(self) -> GaussianNoise:
        return self.noise

    @property
    def sensitivity(self) -> float:
        on_a_grid = self.noise.on_a_grid(self.row_norm).sensitivity_in_steps(self.size)
        return self.noise.rows_per_person * (on_a_grid if self.is_share else self.row_norm)

    @property
    def stddev(self) -> float:
        if self.is_share:
            return self.noise.on_a_grid(self.row_norm).share_scale(self.size)
        return self.noise.noise_multiplier * self.row_norm

    @staticmethod
    def stddev_of_total(asked: "list[GaussianSum]") -> float:
        """Return the standard deviation of the noise in the sum of the answers to these queries."""
        stddevs = [q.noise.noise_multiplier * q.row_norm / math.sqrt(q.noise.honest) for q in asked]
        return math.hypot(*stddevs)

    def answer(self, model: Floats, rows: Any, stream: Stream, resources: Resources) -> Ints:
        return self.noise.release(self.exact(model, rows), self.row_norm, stream)

    def objection(self, node: Node, aggregation: AggregationName, round_number: int) -> str | None:
        policy, colluders = node.policy, self.noise.colluders
        if colluders and ("distributed" not in policy.mechanisms or colluders < policy.colluders):
            return "its policy does not allow sharing the noise among so many colluders"
        if self.size > policy.max_parameters:
            return f"its policy allows at most {policy.max_parameters:,} counts"
        if self.noise.noise_multiplier > _MOST_NOISE:
            return f"the noise on a count is at most {_MOST_NOISE:g}"
        return None

    def dither(self, answer: Ints, model: Floats, stream: Stream) -> Doubles:
        return answer + max(1, grid_step(self.stddev)) * (stream.uniform(self.size) - 0.5)

    def mean_of_shares(self, total: Ints, weight: int) -> Doubles:
        return total * self.noise.on_a_grid(self.row_norm).grid_step / weight

    def among(self, regions: int) -> Self:
        return self.replace(noise=self.noise.replace(summed=regions)) if self.is_share else self

    def common_terms(self) -> Json:
        own = None if self.is_share else {"noise": {"noise_multiplier"}}
        return self.model_dump(mode="json", exclude=own)


KINDS: dict[str, type[Query]] = {}
Kind = TypeVar("Kind", bound=type[Query])


def register(query: Kind) -> Kind:
    """Let messages and logs hold this class of query. A node answers only those that it has."""
    KINDS[query.__pydantic_fields__["kind"].default] = query
    return query
