"""The schema: all that encoding may know about a table. It is data, never code.

A public schema is written without looking at the rows, so it costs no privacy. An inferred one
was read off the rows, and ε does not cover it.
"""

import datetime
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedpriv.core.continuous_target import ContinuousTarget
from fedpriv.core.errors import FedprivError
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.core.settings.base import Frozen, stored_when_set
from fedpriv.datasets import limits

FORMAT = 4  # a schema has the lowest format that knows its keys, and so keeps its digest
Labels = tuple[str, ...]
Size = Annotated[int, Field(ge=1, le=limits.ROWS.most)]
SomeLabels = Annotated[Labels, Field(min_length=1)]


def fold(label: str) -> str:
    """The form in which labels are compared: letter case and spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


class _Feature(Frozen):
    name: str
    missing: bool = True  # whether "missing" has an input of its own
    missing_codes: Labels = ()


class Number(_Feature):
    kind: Literal["number"] = "number"
    min: float
    max: float
    scale: Literal["linear", "log"] = "linear"
    whole: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_range(self.name, 0 < self.max - self.min < float("inf"))
        return self


class Date(_Feature):
    kind: Literal["date"] = "date"
    min: datetime.date
    max: datetime.date

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_range(self.name, self.min < self.max)
        return self


class Category(_Feature):
    kind: Literal["category"] = "category"
    categories: SomeLabels
    other: bool = True  # whether values outside the list have an input of their own

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_distinct(self.categories, f"the categories of {self.name}")
        limits.CATEGORIES.check(len(self.categories), self.name)
        return self


Feature = Annotated[Number | Date | Category, Field(discriminator="kind")]


class Target(Frozen):
    """Classes, which are the column's own values unless a threshold or groups make them.
    With a range, the target is continuous."""

    column: str
    classes: Labels = ()
    threshold: float | None = None  # values above it are the second class
    groups: dict[str, SomeLabels] | None = None  # each class's answers
    missing_codes: Labels = ()
    min: float | None = stored_when_set()
    max: float | None = stored_when_set()
    scale: Literal["linear", "log"] = stored_when_set("linear")

    @property
    def continuous(self) -> ContinuousTarget | None:
        if self.min is None or self.max is None:
            return None
        return ContinuousTarget(min=self.min, max=self.max, log=self.scale == "log")

    @model_validator(mode="before")
    @classmethod
    def _name_the_classes(cls, content: object) -> object:
        if not isinstance(content, dict) or content.get("classes"):
            return content
        if isinstance(content.get("groups"), dict):
            return content | {"classes": list(content["groups"])}
        if (limit := content.get("threshold")) is not None:
            return content | {"classes": [f"at most {limit}", f"over {limit}"]}
        return content

    @model_validator(mode="after")
    def _check(self) -> Self:
        ranged = self.min is not None or self.max is not None or self.scale != "linear"
        if ranged == bool(self.classes) or (ranged and not self.continuous):
            raise FedprivError(
                f"It is not clear whether the target {self.column} holds classes or amounts.",
                "Give it `classes`, a `threshold` or `groups`; or else both `min` and `max`.",
            )
        if continuous := self.continuous:
            _require_range(self.column, 0 < continuous.max - continuous.min < float("inf"))
            return self
        _require_distinct(self.classes, "the target's classes")
        limits.CLASSES.check(len(self.classes), self.column)
        if len(self.classes) < 2:
            raise FedprivError(f"The target {self.column} has one class.", "List two or more.")
        if self.threshold is not None and (self.groups or len(self.classes) != 2):
            raise FedprivError(
                "A threshold makes exactly two classes.", "List two, and give no groups."
            )
        if self.groups is not None:
            if set(self.groups) != set(self.classes):
                raise FedprivError(
                    "The target's classes and groups have different names.",
                    "Remove `classes`: the groups name them.",
                )
            _require_distinct(chain(*self.groups.values()), "the target's groups")
        return self


class RegionColumn(Frozen):
    """Each value of the column is a region, unless groups gather the values into regions."""

    column: str
    groups: dict[str, SomeLabels] | None = None
    missing_codes: Labels = ()

    def __hash__(self) -> int:
        return hash(self.column)  # a dict has no hash

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_distinct(chain(*(self.groups or {}).values()), "the regions' groups")
        return self


class Person(Frozen):
    column: str
    max_rows: Annotated[int, Field(ge=1)]


class Weight(Frozen):
    """Survey weights. One above `max` counts as `max`."""

    column: str
    max: Annotated[float, Field(gt=0)]


class Condition(Frozen):
    """A row is kept if its value is among `values`, or lies from `min` to `max`."""

    column: str
    values: SomeLabels | None = None
    min: float | datetime.date | None = Field(None, union_mode="left_to_right")
    max: float | datetime.date | None = Field(None, union_mode="left_to_right")

    @model_validator(mode="after")
    def _check(self) -> Self:
        kinds = {type(bound) for bound in (self.min, self.max) if bound is not None}
        if len(kinds) != (0 if self.values else 1):
            raise FedprivError(
                f"The row filter on {self.column} is unclear.",
                "Give either `values`, or `min` and `max` as two numbers or two dates.",
            )
        return self


class Schema(Frozen):
    format: int = 1
    inferred: bool = True  # until its owner declares it public
    optional_target: Target | None = Field(None, alias="target", exclude_if=lambda t: t is None)
    region: RegionColumn | None = None
    person: Person | None = None
    keep_rows: tuple[Condition, ...] = ()
    features: tuple[Feature, ...]
    dropped: Labels = ()
    # Combinations that no row has, each as conditions such as ["age<16", "married=yes"].
    impossible: tuple[SomeLabels, ...] = stored_when_set(())
    weight: Weight | None = stored_when_set()
    groups: tuple[Feature, ...] = stored_when_set(())  # to break the scores down by
    cost: SchemaCost | None = stored_when_set()  # if it was drafted under differential privacy
    drafted: str | None = stored_when_set()  # the cost's checksum, so that no edit loses it
    # Public numbers of usable rows: of each region by its name, or of a table without regions.
    sizes: dict[str, Size] | Size | None = stored_when_set()

    def __hash__(self) -> int:
        return hash(self.features)  # a dict has no hash

    def with_cost(self, cost: SchemaCost | None) -> "Schema":
        return self.replace(cost=cost, drafted=cost.checksum if cost else None)

    @property
    def target(self) -> Target:
        """What a model predicts. Code that can do without one reads `optional_target`."""
        return self.require_target()

    def require_target(self) -> Target:
        if self.optional_target is None:
            raise FedprivError(
                "The schema has no `target`, so a model would have nothing to predict.",
                "Add one to the schema, as in `target: {column: NAME, classes: [no, yes]}`, "
                "and take that column out of its features.",
            )
        return self.optional_target

    @property
    def role_columns(self) -> list[str]:
        """The columns of the target, region, person and weight, as far as the schema has them."""
        roles = (self.optional_target, self.region, self.person, self.weight)
        return [role.column for role in roles if role]

    @property
    def classes(self) -> Labels:
        """The target's labels. Of two, the second is the positive one."""
        return self.target.classes

    @property
    def person_column(self) -> str | None:
        return self.person.column if self.person else None

    @property
    def rows_per_person(self) -> int:
        return self.person.max_rows if self.person else 1

    @field_validator("format")
    @classmethod
    def _check_format(cls, found: int) -> int:
        if not 1 <= found <= FORMAT:
            raise FedprivError(
                f"The schema has format {found}, and this fedpriv reads formats 1 to {FORMAT}.",
                "Upgrade fedpriv.",
            )
        return found

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.features:
            raise FedprivError("The schema has no features.", "List at least one.")
        gaussian = self.cost is not None and self.cost.mu is not None
        if (self.drafted or gaussian) and self.drafted != (self.cost and self.cost.checksum):
            raise FedprivError(
                "The schema was drafted from private rows, and its `cost` was changed or removed. "
                "That budget is spent, whatever the file says.",
                "Put `cost` and `drafted` back as they were written. You may edit all else.",
            )
        if self.cost and fold(self.cost.person or "") != fold(self.person_column or ""):
            raise FedprivError(
                f"The schema was drafted to protect one {self.cost.person or 'row'}, "
                "so its cost does not hold for another unit.",
                "Draft it with the same dataset.person as you train with.",
            )
        _require_distinct((group.name for group in self.groups), "the groups")
        object.__setattr__(self, "format", self._lowest_format())
        if isinstance(self.sizes, dict):
            _require_distinct(map(fold, self.sizes), "the regions in `sizes`")
            limits.REGIONS.check(len(self.sizes), "The schema's `sizes`")
        features = [feature.name for feature in self.features]
        _require_distinct(
            [*self.role_columns, *features], "the target, region, person, weight and features"
        )
        _require_distinct([*features, *self.dropped], "the features and `dropped`")
        return self

    def _lowest_format(self) -> int:
        if self.impossible:
            return 4
        if self.optional_target is None or self.drafted or self.sizes:
            return 3
        return 2 if self.target.continuous or self.weight or self.groups or self.cost else 1


def _require_distinct(labels: Iterable[str], among: str) -> None:
    for label, count in Counter(labels).items():
        if count > 1:
            raise FedprivError(f"{label!r} stands twice among {among}.", "Name it once.")


def _require_range(name: str, valid: bool) -> None:
    if not valid:
        raise FedprivError(f"The range of {name} is empty.", "Give a `min` below its `max`.")
