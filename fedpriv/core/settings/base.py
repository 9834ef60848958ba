"""Validated, frozen values. Anything unknown, non-finite or out of range is refused."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo
from pydantic_core import PydanticCustomError

from fedpriv.core.errors import FedprivError, did_you_mean

Count = Annotated[int, Field(strict=True, ge=1)]
Natural = Annotated[int, Field(strict=True, ge=0)]
Positive = Annotated[float, Field(strict=True, gt=0)]
NonNegative = Annotated[float, Field(strict=True, ge=0)]
Fraction = Annotated[float, Field(strict=True, gt=0, le=1)]
ProperFraction = Annotated[float, Field(strict=True, gt=0, lt=1)]
Observer = Literal["model", "region", "server", "malicious_server"]
OBSERVERS: tuple[Observer, ...] = get_args(Observer)
HONEST_OBSERVERS = OBSERVERS[:-1]  # they follow the protocol, and see the saved rounds


def stored_when_set(default: Any = None) -> Any:
    """Return a field that is left out at its default, so that older files and hashes stay valid."""
    return Field(default=default, exclude_if=lambda value: value == default)


def within(least: float, most: float) -> AfterValidator:
    """Return the limits of a setting, beyond which a run would overflow or never finish.

    They hold for a value that is newly given, so that a stored run opens whatever it has. Zero is
    left to the setting's type.
    """

    def check(value: Any, info: ValidationInfo) -> Any:
        if info.field_name in (info.context or ()):
            for each in value if isinstance(value, tuple) else [value]:
                if each and not least <= each <= most:
                    side, limit = ("at most", most) if each > most else ("at least", least)
                    shown = f"{limit:,.0f}" if 1 <= limit <= 1e6 else f"{limit:g}"
                    raise PydanticCustomError("limit", f"It must be {side} {shown}")
        return value

    return AfterValidator(check)


# Within these, noise times clip norm times rate stays far from both ends of float32.
SAFE_SCALE = within(1e-9, 1e9)


class Frozen(BaseModel):
    """A validator that raises FedprivError has its message shown as it is."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        serialize_by_alias=True,
        validate_by_name=True,
    )

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], new: Collection[str] = ()) -> Self:
        """`new` names the fields that a user has just set, which must be `within` their limits."""
        try:
            return cls.model_validate(content, context=new)
        except ValidationError as error:
            raise _explain(cls, error) from error

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def to_full_dict(self) -> dict[str, Any]:
        """`to_dict`, with the fields that are stored only when set."""
        content = self.to_dict()
        for name, field in type(self).model_fields.items():
            value, key = getattr(self, name), field.alias or name
            if isinstance(value, Frozen):
                content[key] = value.to_full_dict()
            else:
                content.setdefault(key, value)
        return content

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        fields = type(self).__pydantic_fields__  # iterating over `self` yields cached values too
        return self.from_dict({name: getattr(self, name) for name in fields} | changes)

    @classmethod
    def dotted_fields(cls) -> dict[str, Any]:
        """Each setting's dotted key, with its type."""
        found: dict[str, Any] = {}
        for name, field in cls.model_fields.items():
            kind = field.annotation
            if isinstance(kind, type) and issubclass(kind, Frozen):
                found |= {f"{name}.{key}": inner for key, inner in kind.dotted_fields().items()}
            else:
                found[field.alias or name] = kind
        return found


def unknown_key(key: str, known: list[str]) -> FedprivError:
    fix = did_you_mean(key, known, "`fedpriv run --cfg job` lists the settings.")
    if in_a_section := [name for name in known if name.endswith(f".{key}")]:
        fix = f"Did you mean {in_a_section[0]}?"
    return FedprivError(f"There is no setting {key}.", fix)


def _explain(model: type[Frozen], error: ValidationError) -> FedprivError:
    first = error.errors()[0]
    known = list(model.dotted_fields())
    place = ".".join(str(part) for part in first["loc"])
    if first["type"] == "extra_forbidden":
        return unknown_key(place, known)
    key = next((name for name in known if f"{place}.".startswith(f"{name}.")), place)
    if first["type"] == "missing":
        return FedprivError(f"{place} is not set.", "Give it a value.")
    fix = (
        first["msg"].replace("Input should", "It must").replace("valid tuple", "list, as in [a,b]")
    )
    return FedprivError(f"{key} cannot be {first['input']!r}.", f"{fix}.")
