"""What only the publisher can say of a release."""

import contextlib
import datetime
from pathlib import Path

from pydantic import NaiveDatetime, TypeAdapter, ValidationError, ValidationInfo, field_validator

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import Frozen
from fedpriv.datasets import limits
from fedpriv.datasets.schema_file import parse_yaml

FILE = "about.yaml"

# The only values that the OpenDP deployment registry takes.
SECTORS = ("Technology", "Healthcare", "Education", "Government", "Energy", "Finance")
CONTROLLER_TYPES = ("Government", "Industry", "Nonprofit")

_TEMPLATE = f"""\
# What only you can say of this release. All of it is published. Put quotes around text with : or #.
name:           # of the study or the model
purpose:        # what it is for, and what it must not be used for
population:     # whose records it comes from, and when they were collected
controller:     # who answers for the data
controller_type:  # {", ".join(CONTROLLER_TYPES)}
contact:
area:           # the country or region
sector:         # {", ".join(SECTORS)}, or empty
signed_off_by:
signed_off_on:  # as 2030-01-31, or 2030-01-31 14:30
"""


class About(Frozen):
    name: str | None = None
    purpose: str | None = None
    population: str | None = None
    controller: str | None = None
    controller_type: str | None = None
    contact: str | None = None
    area: str | None = None
    sector: str | None = None
    signed_off_by: str | None = None
    signed_off_on: datetime.date | NaiveDatetime | None = None  # a time, to sign twice in a day

    @field_validator("sector", "controller_type")
    @classmethod
    def _as_the_registry_spells_it(cls, text: str | None, field: ValidationInfo) -> str | None:
        if not (text and text.strip()):
            return None
        allowed = SECTORS if field.field_name == "sector" else CONTROLLER_TYPES
        if (spelt := text.strip().capitalize()) not in allowed:
            raise FedprivError(
                f"The OpenDP registry has no {field.field_name} “{text}”.",
                f"In {FILE}, write one of {', '.join(allowed)}, or leave it empty.",
            )
        return spelt

    @property
    def sign_off(self) -> str | None:
        """Who has signed and when, if both are given."""
        who = (self.signed_off_by or "").strip()
        return f"{who}, on {self.signed_off_on}" if who and self.signed_off_on else None

    @property
    def lacking(self) -> list[str]:
        needed = {"a purpose": self.purpose, "a controller": self.controller}
        needed["a sign-off"] = self.sign_off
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


def find(given: Path | None, folder: Path) -> About:
    """Read the file that the user has named, or else the folder's own if it has one."""
    path = given or folder / FILE
    return read(path) if given or path.exists() else About()


def write_template(path: Path) -> None:
    with contextlib.suppress(FedprivError):  # a run that cannot be written can still be released
        if not path.exists():
            files.write_atomically(path, _TEMPLATE.encode())
