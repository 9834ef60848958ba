"""A query is what a region is asked to compute from its records. Every release is one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.recipe import RegionPlan
from fedpriv.core.rows import Rows
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.base import Count, Frozen, NonNegative, Observer, stored_when_set
from fedpriv.core.settings.run import Resources
from fedpriv.privacy.mechanisms import Distributed, mechanism_for
from fedpriv.privacy.randomness import Stream
from fedpriv.privacy.snapping import snapped

if TYPE_CHECKING:
    from dp_accounting import DpEvent

Part = Literal["train", "test"]


class NoisyHistogram(Frozen):
    """Tables of held-out rows, to each of which a record adds 1, released with Gaussian noise."""

    noise: NonNegative  # the standard deviation in counts, if there is one table
    rows_per_person: Count = 1
    summed: Count | None = stored_when_set()  # these two as in a RegionPlan
    colluders: Count | None = stored_when_set()
    # With `bands`, the table of how sure the model is. Otherwise that of its outcomes at `cut`:
    # one for all rows, and one for each of the schema's groups, which have so many labels.
    bands: Annotated[int, Field(strict=True, ge=2, le=256)] | None = stored_when_set()
    cut: float = stored_when_set(0.0)
    groups: tuple[Count, ...] = stored_when_set(())
    # With `bands`: one more cell, the sum of the residuals at so many times the log-odds.
    residual_slope: Annotated[float, Field(gt=0, le=1)] | None = stored_when_set()

    @property
    def honest(self) -> int:
        return (self.summed or 1) - (self.colluders or 0)

    @property
    def reach(self) -> float:
        """How far one record moves all the counts, in L2 norm."""
        return math.sqrt(1 + len(self.groups))

    @property
    def shared(self) -> Distributed:
        """The mechanism of a region's share, where the regions share the noise."""
        return Distributed(
            batch_size=1,
            steps=1,
            learning_rate=1,
            sample_rate=1,
            noise_multiplier=self.noise,
            clip_norm=self.reach,
            honest=self.honest,
        )

    def unshared(self) -> "NoisyHistogram":
        return self.replace(noise=self.noise / math.sqrt(self.honest), summed=None, colluders=None)

    def release(self, counts: Ints | Doubles, stream: Stream) -> Ints:
        """Return the noisy counts. The noise comes before the rounding: they need not be whole."""
        if self.summed:
            return self.shared.on_grid(counts.astype(np.float64), stream)
        deviation = self.noise * self.reach
        noisy = counts + deviation * stream.normal(len(counts)).astype(np.float64)
        return np.asarray(np.rint(snapped(noisy, deviation)), np.int64)

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if (self.summed is None) != (self.colluders is None) or self.honest < 1:
            raise ValueError("shared noise needs colluders, and more regions than those")
        return self

    def event(self) -> "DpEvent":
        from dp_accounting import GaussianDpEvent, NonPrivateDpEvent

        if self.noise == 0:
            return NonPrivateDpEvent()
        return GaussianDpEvent(self.noise / self.rows_per_person)


Terms = RegionPlan | NoisyHistogram  # all that decides a query's cost; a plan stands for one round


def event_of(terms: Terms | SchemaCost) -> "DpEvent":
    if isinstance(terms, SchemaCost):
        from dp_accounting import ComposedDpEvent, GaussianDpEvent

        from fedpriv.privacy.accounting import ApproximateDpEvent

        if terms.mu is None:
            return ApproximateDpEvent(terms.epsilon, terms.delta)
        return ComposedDpEvent((GaussianDpEvent(1 / terms.mu), ApproximateDpEvent(0, terms.delta)))
    return terms.event() if isinstance(terms, NoisyHistogram) else mechanism_for(terms).event()


def after(costs: Iterable[SchemaCost], event: "DpEvent") -> "DpEvent":
    """Return `event` together with what was spent before it. An equal cost counts once."""
    from dp_accounting import ComposedDpEvent

    earlier = [event_of(cost) for cost in dict.fromkeys(costs)]
    return ComposedDpEvent((event, *earlier)) if earlier else event


class Query(ABC):
    """One vector, computed from a region's rows and the model that it was sent."""

    part: ClassVar[Part]  # the rows that it reads. A person is in one part only
    dtype: ClassVar[type[np.generic]]
    moves_model: ClassVar[bool]  # whether the answer is an update, to be added to the model

    @property
    def is_share(self) -> bool:
        """Whether the answer has only a share of its noise, in integers that add up exactly."""
        return False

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
    def noise(self) -> float:
        """The standard deviation of the noise in each value of the answer."""

    @abstractmethod
    def answer(
        self, model: Floats, rows: Rows, stream: Stream, resources: Resources
    ) -> NDArray[Any]:
        """Return the protected answer. With a secure stream it is snapped to a public grid."""

    @abstractmethod
    def dither(self, answer: NDArray[Any], model: Floats, stream: Stream) -> Doubles:
        """Return `answer` off its grid, so that a hidden sum cannot be split into its terms."""

    def mean(self, total: Ints, weight: int) -> Doubles:
        """Return what the sum of shares stands for, if their regions have so much weight."""
        return total / weight

    def event(self, observer: Observer = "server") -> "DpEvent":
        """Return what one answer costs against `observer`. By default all are as the server."""
        return event_of(self.terms)

    def event_without_aggregation(self) -> "DpEvent":
        """Return what the answer would cost if it were seen by itself."""
        return event_of(self.terms.unshared())


def compose(
    asked: Mapping[Query, int], observer: Observer = "server", aggregated: bool = True
) -> "DpEvent":
    """Return what the queries cost together, each as often as it was asked."""
    from dp_accounting import ComposedDpEvent, SelfComposedDpEvent

    events = (
        SelfComposedDpEvent(q.event(observer) if aggregated else q.event_without_aggregation(), n)
        for q, n in asked.items()
        if n
    )
    return ComposedDpEvent(tuple(events))
