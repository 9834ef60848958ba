"""What a reader is told before it opens a file. All of it is public."""

from dataclasses import dataclass
from functools import cached_property

from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.schema import Category, Schema, fold


@dataclass(frozen=True)
class Request:
    dialect: Dialect
    schema: Schema | None = None
    strict: bool = False  # no record may decide how another is read

    @cached_property
    def needed(self) -> set[str]:
        """The folded names of the columns that the file must have. A node's may lack the region."""
        if not (schema := self.schema):
            return set()
        rules = (schema.target, schema.person, *schema.keep_rows)
        names = [rule.column for rule in rules if rule] + [part.name for part in schema.features]
        return set(map(fold, names))

    @cached_property
    def used(self) -> set[str]:
        """`needed`, and the region."""
        region = self.schema.region if self.schema else None
        return self.needed | ({fold(region.column)} if region else set())

    @cached_property
    def mentioned(self) -> set[str]:
        """`used`, and the columns that the schema leaves out by name."""
        return self.used | set(map(fold, self.schema.dropped if self.schema else ()))

    @cached_property
    def answers(self) -> set[str]:
        """The folded values that the schema lists for the target or a category."""
        if not (schema := self.schema):
            return set()
        lists = [schema.target.classes, *(schema.target.groups or {}).values()]
        lists += [part.categories for part in schema.features if isinstance(part, Category)]
        return {fold(value) for values in lists for value in values}

    def wants_number(self, name: str) -> bool:
        features = self.schema.features if self.schema else ()
        return any(part.kind == "number" and fold(part.name) == fold(name) for part in features)
