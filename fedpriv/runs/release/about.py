"""What only the publisher can say of a release."""

import contextlib
import datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import Frozen
from fedpriv.datasets import limits
from fedpriv.datasets.schema_file import parse_yaml

FILE = "about.yaml"

_TEMPLATE = """\
# What only you can say of this release. All of it is published. Put quotes around text with : or #.
name:           # of the model
purpose:        # what it is for, and what it must not be used for
population:     # whose records it was trained on, and when they were collected
controller:     # who answers for the data
contact:
area:           # the country or region
sector:
signed_off_by:
signed_off_on:  # as 2030-01-31
"""


class About(Frozen):
    name: str | None = None
    purpose: str | None = None
    population: str | None = None
    controller: str | None = None
    contact: str | None = None
    area: str | None = None
    sector: str | None = None
    signed_off_by: str | None = None
    signed_off_on: datetime.date | None = None

    @property
    def lacking(self) -> list[str]:
        needed = {"a purpose": self.purpose, "a controller": self.controller}
        needed["a sign-off"] = self.signed_off_by if self.signed_off_on else None
        return [what for what, text in needed.items() if not (text and text.strip())]


def read(path: Path) -> About:
    limits.SCHEMA_BYTES.check(path.stat().st_size, path)
    try:
        return TypeAdapter(About).validate_python(parse_yaml(path) or {})
    except ValidationError as error:
        key = next(iter(error.errors()[0]["loc"]), "its content")
        raise FedprivError(
            f"{path}: {key} cannot be read.",
            f"Write KEY: TEXT for {', '.join(About.model_fields)}. Write the date as 2030-01-31.",
        ) from error


def write_template(path: Path) -> None:
    with contextlib.suppress(FedprivError):  # a run that cannot be written can still be released
        if not path.exists():
            files.write_atomically(path, _TEMPLATE.encode())
