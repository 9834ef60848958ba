"""A region's own copy of a finished deployed run, which it can attack with its own records."""

import shutil

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.stored import region_files, truth
from fedpriv.core.stored.run import SavedRun
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.deploy.node.records import read_records
from fedpriv.runs.lifecycle import finish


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
    truth.save_region(run, own.rows)
    if run.recipe.aggregation != "plain":
        folder = region_files.region_folder(run, name)
        folder.mkdir(mode=0o700, exist_ok=True)
        for update in kit.run_folder(run.manifest.id).glob("update-*.safetensors"):
            shutil.copy(update, folder)
    if run.recipe.aggregation == "ckks":
        if not kit.ckks_key.exists():
            raise FedprivError(f"{kit.ckks_key} is missing.", "Get it again from another region.")
        files.write_atomically(region_files.key_file(run), kit.ckks_key.read_bytes(), private=True)
        finish(run)  # writes the model, which the coordinator could not
