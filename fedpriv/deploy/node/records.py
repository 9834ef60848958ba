"""A region's records: read with the settings on its own disk, or added to its copy of a run."""

import hashlib
import shutil
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.core.rows import RegionRows
from fedpriv.datasets.division import ExactDraws
from fedpriv.datasets.load import load_region
from fedpriv.datasets.other_target import rows_predicting
from fedpriv.datasets.schema import Schema
from fedpriv.deploy.kits.kit import LocalSettings, RegionKit
from fedpriv.store import region_files, truth
from fedpriv.store.run import SavedRun


@dataclass(frozen=True)
class Identity:
    """All about a region that is public, and that a request is checked against."""

    name: str
    rows: int
    schema: Schema


@dataclass(frozen=True)
class NodeRecords:
    rows: RegionRows
    seed: int
    fingerprint: str


def read_records(kit: RegionKit, local: LocalSettings) -> NodeRecords:
    held_out = 0.0 if local.trial else local.test_share
    rows = load_region(
        local.data, kit.schema(), kit.config().region, local.seed, held_out, local.dialect, notify
    )
    if local.trial:
        rows = _split_as_simulated(kit, local, rows)
    content = hashlib.sha256(repr(len(rows.train)).encode())
    for part in (rows.train, rows.test):
        content.update(part.x.tobytes() + part.y.tobytes())
    return NodeRecords(rows, local.seed, content.hexdigest())


def _split_as_simulated(kit: RegionKit, local: LocalSettings, whole: RegionRows) -> RegionRows:
    """Hold out an exact fraction. One more record can move others, which no budget allows for."""
    if kit.policy().epsilon != "unlimited" or kit.schema().person:
        raise FedprivError(
            "A test seed is for a trial without protection, on a schema without persons.",
            "Leave it out, or set `epsilon: unlimited` in policy.yaml.",
        )
    if local.test_share == 0:
        return whole
    rows = np.arange(len(whole.train))
    parts = ExactDraws(rows, local.seed).split(rows, whole.name, local.test_share, 0.0)
    train, test, shadow = map(whole.train.take, parts)
    return RegionRows(whole.name, train, test, shadow, whole.whole)


# A node reads both once, when it starts, so that a run never meets a half-edited file.
@cache
def records(kit: RegionKit) -> NodeRecords:
    return read_records(kit, kit.local())


@cache
def identity(kit: RegionKit) -> Identity:
    return Identity(kit.config().region, kit.local().rows, kit.schema())


def add_own_records(kit: RegionKit, run: SavedRun) -> None:
    """Put into the run's private folder what this region alone knows."""
    name = kit.config().region
    spends = [spend.purpose for spend in kit.ledger().spends()]
    used = {spend.rows for spend in spends if spend.run == run.manifest.id}
    if not used or name not in run.recipe.names:
        raise FedprivError(
            f"By its ledger, {name} took no part in {run.path}.",
            "Ask the coordinator for a copy of a run in which it did.",
        )
    run.require_finished()
    if len(used) > 1:
        raise FedprivError(
            "The data file, the schema or local.yaml has changed during this run, "
            "so it has no one set of members.",
            "Attack a run during which they stayed the same.",
        )
    own = read_records(kit, kit.local())
    if used != {own.fingerprint}:
        raise FedprivError(
            "The data file, the schema or local.yaml has changed since this run, "
            "so its members are no longer known.",
            "Put back the ones that the node had then.",
        )
    # The folder is the coordinator's work. A link in it could carry the records somewhere else.
    if link := next((path for path in run.path.rglob("*") if path.is_symlink()), None):
        raise FedprivError(f"{link} is a link, and a run has none.", "Do not trust this copy.")
    truth.private_folder(run).chmod(0o700)
    target = run.manifest.other_target
    truth.save_region(run, rows_predicting(own.rows, kit.schema(), target) if target else own.rows)
    if run.recipe.aggregation != "plain":
        folder = region_files.region_folder(run, name)
        folder.mkdir(mode=0o700, exist_ok=True)
        for update in kit.run_folder(run.manifest.id).glob("update-*.safetensors"):
            shutil.copy(update, folder)
    if run.recipe.aggregation == "ckks":
        if not kit.ckks_key.exists():
            raise FedprivError(f"{kit.ckks_key} is missing.", "Get it again from another region.")
        files.write_atomically(region_files.key_file(run), kit.ckks_key.read_bytes(), private=True)
        from fedpriv.runs.lifecycle import finish

        finish(run)  # writes the model, which the coordinator could not
