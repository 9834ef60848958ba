"""What a deployed node says of itself before a run."""

from typing import Annotated

from pydantic import Field

from fedpriv.strategies.preflight import Standing

_MOST_ROWS = 10**9


class Introduction(Standing):
    """Beside its standing: its size, declared or noisy, and which keys it holds."""

    rows: Annotated[int, Field(strict=True, ge=1, le=_MOST_ROWS)]
    ckks_key_id: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = None
    roster: Annotated[str, Field(pattern="^[0-9a-f]{32}$")] | None = None  # its digest
    roster_names: tuple[str, ...] = ()
