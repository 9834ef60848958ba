"""The base of every result, a frozen value that is stored as JSON, and a figure's interval."""

from typing import Any, ClassVar, NamedTuple, Self

from pydantic import ConfigDict

from fedpriv.core.settings.base import Frozen, Observer


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def ends(self) -> tuple[float, float]:
        if self.low is None or self.high is None:
            return self.value, self.value
        return self.low, self.high


def estimate(value: float | None, interval: tuple[float, float] | None = None) -> Estimate | None:
    return None if value is None else Estimate(value, *(interval or ()))


def student_margin(deviation: float, count: int) -> float:
    """Return half the width of the 95% interval of a mean, from the sample's deviation and size."""
    from scipy.special import stdtrit  # late, so that reading a result loads no SciPy

    return float(stdtrit(count - 1, 0.975) * deviation / count**0.5)


Interval = tuple[float, float]  # at 95%, unless its field says otherwise


class Result(Frozen):
    """The JSON has the fields that were given: None is null, and a field left at its default is
    absent. Keys that a later version added are kept."""

    # A figure may be NaN while an attack rehearses. It is `write_json` that refuses one.
    model_config = ConfigDict(extra="allow", allow_inf_nan=True, ser_json_inf_nan="constants")

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def replace(self, **changes: Any) -> Self:
        return self.from_dict({**self.given(), **changes})

    def given(self) -> dict[str, Any]:
        """Return the fields that were given, to build a wider result from."""
        return {name: value for name, value in self if name in self.model_fields_set}


class Finding(Result):
    """What one attack found from one observer's view."""

    observer: Observer
    ran: ClassVar[bool] = True

    @property
    def refuted(self) -> bool:
        """Whether it shows that the run's guarantee does not hold."""
        return False


class Skipped(Finding):
    skipped: str  # why the attack could not run, in a sentence
    ran: ClassVar[bool] = False
