"""What learning a table's schema or sizes under differential privacy has spent."""

from typing import Annotated

from pydantic import Field

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import digest
from fedpriv.core.settings.base import Frozen, stored_when_set

SEEDED = "seed"  # in a draft's name, where others have random digits


class SchemaCost(Frozen):
    epsilon: Annotated[float, Field(gt=0)]
    delta: Annotated[float, Field(gt=0, lt=1)]
    draft: str  # tells drafts apart, so that a sweep or a ledger counts each once
    person: str | None = stored_when_set()  # the column of the unit; else it is one row
    # Its releases are together one Gaussian release of this μ, except with probability `delta`.
    # A draft without it is any (epsilon, delta)-private release.
    mu: Annotated[float, Field(gt=0)] | None = stored_when_set()

    @property
    def kind(self) -> str:
        return self.draft.partition("-")[0]

    @property
    def is_seeded(self) -> bool:
        """Whether its noise can be removed, so that its ε is only a simulation's."""
        return f"-{SEEDED}" in self.draft

    @property
    def checksum(self) -> str:
        """It starts with a letter, so that no YAML reader takes it for a number."""
        return f"c{digest(self.to_dict())[:15]}"

    def require_below(self, delta: float, setting: str) -> None:
        if self.delta >= delta:
            raise FedprivError(
                f"Drafting the schema spent δ = {self.delta:g}, and {setting} is only {delta:g}.",
                "Raise that, or draft the schema with a smaller --delta.",
            )
