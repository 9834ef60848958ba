"""run.json: all that was decided before the first round. It never changes afterwards."""

import importlib.metadata
import platform
import uuid
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from fedpriv.core.files import digest
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.base import Frozen
from fedpriv.core.settings.run import Settings
from fedpriv.datasets.schema import Schema

FORMAT = 2  # from 2 on, every JSON file of a run has a checksum

_PACKAGES = ("fedpriv", "flwr", "torch", "opacus", "dp-accounting", "numpy")


def installed_versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {"python": platform.python_version(), **versions}


class Manifest(Frozen):
    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    created: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    versions: dict[str, str] = Field(default_factory=installed_versions)
    origin: Literal["simulation", "deployment"] = "simulation"
    settings: Settings
    recipe: Recipe
    table_schema: Schema
    fingerprint: str  # of the data; in a deployment, of the schema and the declared sizes
    rows: int
    test_rows: dict[str, int]
    stream_salt: str = ""  # keeps seeded noise apart between runs that share a seed

    @property
    def schema_digest(self) -> str:
        return digest(self.table_schema.to_dict())
