"""What a caller in Python asks for: settings, and perhaps a table, a schema and a module."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.overrides import with_values
from fedpriv.core.settings.run import Settings
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.schema_file import schema_from
from fedpriv.models.hardware import restoring_threads
from fedpriv.models.module import sources
from fedpriv.runs.preparation import Preparation

SchemaLike = Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Call:
    settings: Settings
    schema: Schema | None  # if it came as a dict
    module: sources.Source | None

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Call":
        """Read the command line's keys, where `model` may be code and `dataset.schema` a dict."""
        values, schema = dict(given), None
        if isinstance(values.get("dataset.schema"), Mapping):
            schema = schema_from({"format": 1, **_as_text(values.pop("dataset.schema"))})
        if callable(module := values.get("model")):
            values = {"model.path": sources.name_of(module), **values, "model": "module"}
        settings = with_values({}, values)
        return Call(settings, schema, module if callable(module) else settings.model.path)

    def preparation(self, table: pd.DataFrame | None, verbatim: bool = False) -> Preparation:
        """Return the table as the settings ask for it. Without one, they name a file."""
        if table is None and self.schema:
            raise FedprivError(
                "A schema as a dict describes a DataFrame, and there is none.",
                "Pass the table, or name a schema file.",
            )
        if table is not None and not isinstance(table, pd.DataFrame):
            raise FedprivError(
                f"The table is a {type(table).__name__}.", "Pass a pandas DataFrame."
            )
        return Preparation(self.settings, table, self.schema, verbatim)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with sources.given(self.settings.model.path, self.module), restoring_threads():
            yield


def _as_text(value: Any) -> Any:
    """Return the content as a schema's file gives it, where True or 3 may be a label."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_as_text(key): _as_text(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_as_text(each) for each in value]
    if isinstance(value, bool):
        return str(value).lower()
    return value if value is None or isinstance(value, set) else str(value)
