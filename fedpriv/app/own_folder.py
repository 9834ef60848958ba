"""The folder in which a node of a user's own Flower app keeps its ledger and its secrets."""

import re
from dataclasses import dataclass
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.settings.base import Frozen
from fedpriv.datasets.schema import fold
from fedpriv.privacy.policy import Policy
from fedpriv.store import ledger

FORMAT = 1


class OwnNode(Frozen):
    """What `client_app` was last given, for the commands that show or restore its ledger."""

    format: int = FORMAT
    region: str
    policy: Policy
    person: str | None


@dataclass(frozen=True)
class OwnFolder:
    folder: Path

    @staticmethod
    def of(region: str, ledgers: Path) -> "OwnFolder":
        """Return a region's folder. Only its name decides, so a new schema gets no new budget."""
        readable = re.sub(r"\W+", "-", fold(region))[:40].strip("-") or "region"
        return OwnFolder(ledgers / f"{readable}-{files.digest(fold(region))[:8]}")

    @property
    def node_file(self) -> Path:
        return self.folder / "node.json"

    def node(self) -> OwnNode:
        return OwnNode.from_dict(files.read_versioned(self.node_file, FORMAT))

    def ledger(self) -> ledger.Ledger:
        return ledger.Ledger(self.folder / ledger.FILE)

    def prepare(self, node: OwnNode) -> None:
        """Open the ledger if the region is new here. One that has gone missing stays so."""
        files.make_folder(self.folder, 0o700)
        with files.locked(self.folder / "node.lock", wait=True):
            if not self.node_file.exists() and not self.ledger().path.exists():
                self.ledger().create()
            if not self.node_file.exists() or self.node() != node:
                files.write_json(self.node_file, node.to_dict(), private=True)
