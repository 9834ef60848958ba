"""What the regions' ledgers held when a deployed run ended, other runs included."""

from fedpriv.core.result import Result
from fedpriv.store.run import SavedRun

FILE = "ledgers.json"


class LedgerState(Result):
    epsilon: float | None  # None after a release without any guarantee
    limit: float | None
    delta: float


class Ledgers(Result):
    regions: dict[str, LedgerState]  # those that answered


def stored_ledgers(run: SavedRun) -> Ledgers | None:
    return Ledgers.from_dict(run.read_json(FILE)) if (run.path / FILE).exists() else None
