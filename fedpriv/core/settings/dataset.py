"""Which table to train on, how it is read, and how it is divided."""

from typing import Annotated, Literal

from pydantic import Field

from fedpriv.core.settings.base import (
    SAFE_SCALE,
    Count,
    Frozen,
    Natural,
    Positive,
    stored_when_set,
    within,
)

INFERRED = "inferred"
DIVISION_KEYS = {"rows", "regions", "skew", "test_share", "shadow_share"}


class Dialect(Frozen):
    """How a file is written. Whatever is left unset is worked out from the file, and shown."""

    separator: Literal["comma", "semicolon", "tab", "pipe", "space"] | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    # Counted from 1, as an editor or a spreadsheet shows it.
    header_row: Annotated[Count | None, within(1, 1e9)] = None
    skip_rows: Annotated[Natural | None, within(1, 1e9)] = stored_when_set()  # questions or units
    row_names: bool | None = stored_when_set()  # the header is a cell short
    line_breaks: bool | None = stored_when_set()  # every quote is sound, and may span lines
    # Notes and totals below the table.
    footer_rows: Annotated[Natural | None, within(1, 1e9)] = None
    missing_codes: tuple[str, ...] = ()  # further values that mean missing, in every column
    not_missing: tuple[str, ...] = ()  # spellings such as NA that are real answers here


class DatasetSettings(Dialect):
    name: Literal["opinion", "wages", "adult", "table"] = "opinion"
    path: str | None = None  # a file, or a folder or pattern with one file per region
    target: str | None = None
    region: str | None = None
    person: str | None = None  # the column that says whose row it is
    rows_per_person: Annotated[Count | None, within(1, 10_000)] = None
    task: Literal["classification", "regression"] | None = stored_when_set()
    weight: str | None = stored_when_set()  # the column of survey weights
    weight_cap: Positive | None = stored_when_set()  # public; a larger weight counts as this
    groups: tuple[str, ...] = stored_when_set(())  # columns to break the scores down by
    drop: tuple[str, ...] = ()  # columns that are not to be features
    # A file, or INFERRED to read one off the rows. Without either, a noisy run drafts it privately.
    schema_path: str | None = Field(default=None, alias="schema")
    # Whether a file's value labels come from a codebook. Otherwise they may be made from the rows.
    codebook: Literal["public", "private"] = stored_when_set("private")
    regions: Count = 7  # how many to simulate when the table has none
    # Dirichlet concentration of simulated regions; None is even.
    skew: Annotated[Positive | None, SAFE_SCALE] = None
    rows: Count | None = None  # a random sample of the table
    test_share: Annotated[float, Field(strict=True, ge=0, lt=1)] = 0.3
    shadow_share: Annotated[float, Field(strict=True, ge=0, lt=1)] = 0.0

    @property
    def infers_schema(self) -> bool:
        return self.schema_path == INFERRED

    @property
    def schema_file(self) -> str | None:
        return None if self.infers_schema else self.schema_path
