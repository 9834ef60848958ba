"""The messages that only a deployment has: a greeting before a run, and a score after it."""

import json
import math
from typing import Annotated, Self

from flwr.app import ConfigRecord, RecordDict
from pydantic import Field

from fedpriv import __version__
from fedpriv.core.console import printable
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture
from fedpriv.core.settings.base import Count, Frozen, NonNegative
from fedpriv.privacy.budget import ORDERS, Budget, Release, Tally
from fedpriv.privacy.ledger import budget_after, budget_at
from fedpriv.privacy.policy import Policy
from fedpriv.strategies.messages import BadMessage

HELLO, EVALUATE = "query.hello", "query.evaluate"

_KEY = "deployment"
_MOST_ROWS = 10**9


class _Note(Frozen):
    version: str = __version__

    def content(self) -> RecordDict:
        return RecordDict({_KEY: ConfigRecord({"json": self.model_dump_json()})})

    @classmethod
    def read(cls, content: RecordDict) -> Self:
        try:
            fields = json.loads(str(content[_KEY]["json"]))
            if (version := fields["version"]) != __version__:
                theirs = printable(str(version))[:20]
                raise BadMessage(f"a message of fedpriv {theirs}, not of {__version__}")
            return cls.model_validate(fields)
        except (KeyError, TypeError, ValueError, RecursionError, FedprivError) as error:
            raise BadMessage("a message that this version cannot read") from error


class Introduction(_Note):
    """It depends on the region's settings and on earlier requests, and on no record."""

    region: str
    schema_digest: str
    rows: Annotated[int, Field(strict=True, ge=1, le=_MOST_ROWS)]
    policy: Policy
    memory_mb: Count  # the machine's
    ckks_key_id: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None
    order: Annotated[int, Field(strict=True, ge=ORDERS[0], le=ORDERS[-1])]
    spent: NonNegative | None  # None after a release without any guarantee

    @property
    def budget(self) -> Budget:
        return budget_at(self.order, math.inf if self.spent is None else self.spent, self.policy)

    def budget_for(self, asked: Release) -> Budget:
        """The budget that `asked` would be charged to. No spend is free, so 0 means none yet."""
        return budget_after([], self.policy, asked) if self.spent == 0 else self.budget


class EvaluateRequest(_Note):
    run_id: str
    schema_digest: str
    architecture: Architecture
    tally: Tally


class Confusion(_Note):
    """Noisy counts of the held-out rows, by true class and then by predicted class."""

    counts: tuple[Annotated[int, Field(strict=True, ge=-(10**12), le=10**12)], ...]
