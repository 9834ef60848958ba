"""A whole federation on this machine, as separate processes: for the demo, and for measuring."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedpriv.app.processes import Process, free_port, supervised, wait_until_listening
from fedpriv.core.errors import FedprivError
from fedpriv.datasets import bundled
from fedpriv.datasets.schema_file import read_schema
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.creation import create_kits
from fedpriv.deploy.kits.kit import Address, CoordinatorKit, Kit, RegionKit
from fedpriv.deploy.node.joining import TEST_SHARE, join
from fedpriv.privacy.policy import Policy

_TABLE = "opinion"


@dataclass(frozen=True)
class LoopbackFederation:
    coordinator: CoordinatorKit
    regions: Mapping[str, RegionKit]


def survey_federation(folder: Path, regions: int, policy: Policy) -> LoopbackFederation:
    """Write joined kits for the first regions of the bundled survey, each with its own file."""
    schema = bundled.schema_path(_TABLE)
    rule = read_schema(schema).region
    assert rule is not None
    table = pd.read_csv(bundled.table_path(_TABLE), dtype=str, keep_default_na=False)
    names = sorted(table[rule.column].unique())
    if not 1 <= regions <= len(names):
        raise FedprivError(f"The survey has {len(names)} regions.", f"Ask for 1 to {len(names)}.")
    address = Address(host="127.0.0.1", port=free_port())
    coordinator, kits = create_kits(
        folder / "kits", schema, names[:regions], address, address, policy
    )
    (folder / "data").mkdir()
    for name, kit in kits.items():
        file = folder / "data" / f"{kit.folder.name}.csv"
        (own := table[table[rule.column] == name]).to_csv(file, index=False)
        declared = round(len(own) * (1 - TEST_SHARE))  # the survey is public
        join(kit, file, rows=declared)
        coordinator.set_key(name, keys.read_public_key(kit.public_key))
    return LoopbackFederation(coordinator, kits)


@contextlib.contextmanager
def started(kit: Kit) -> Iterator[Process]:
    """Run the kit's start.sh, logging to a file in the kit. A server is ready on entry."""
    log = kit.folder / "log.txt"
    with supervised([str(kit.folder / "start.sh")], os.environ, kit.folder, log) as process:
        port = kit.config().listen.port if isinstance(kit, CoordinatorKit) else None
        if port and not wait_until_listening(port, process):
            raise FedprivError("The server did not start.", log.read_text()[-1000:].strip())
        yield process


@contextlib.contextmanager
def running(federation: LoopbackFederation) -> Iterator[None]:
    with started(federation.coordinator), contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(started(kit)) for kit in federation.regions.values()]
        try:
            yield
        finally:
            for node in nodes:  # all at once; leaving the block waits for each in turn
                node.terminate()
