"""`deploy join`, `move` and `restore`: make one copy of a kit the one that answers for a region."""

import secrets
from pathlib import Path

import yaml

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.schema import Schema, fold
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.creation import make_private, write_launchers
from fedpriv.deploy.kits.kit import LocalSettings, RegionKit
from fedpriv.deploy.node.records import read_records
from fedpriv.privacy.budget import size_within
from fedpriv.privacy.randomness import SecureStream
from fedpriv.privacy.terms import NoisySize
from fedpriv.strategies.public_plan import public_schema

TEST_SHARE = 0.3
_HEAD = """\
# This region's own settings. Of these, the coordinator learns `rows` alone.
# `seed` picks the held-out rows, and the batches of a run without noise. It never decides noise.
"""


def join(
    kit: RegionKit,
    data: Path,
    *,
    rows: int | None = None,
    test_share: float = TEST_SHARE,
    test_seed: int | None = None,
    dialect: Dialect | None = None,
) -> LocalSettings:
    """Name the data, make a key, open the ledger, and write the start files for this machine."""
    ledger = kit.ledger()
    # Refusing these also keeps a kit's author from planting a seed, a path or a shared key.
    for trace in (kit.local_file, kit.private, ledger.path, ledger.seal):
        if trace.exists() or trace.is_symlink():
            raise FedprivError(
                f"This kit has joined before ({trace} exists), and its ledger is never reset.",
                "To change the file or the declared size, edit local.yaml. "
                "If you have only just received the kit, do not trust it.",
            )
    policy, schema = kit.policy(), public_schema(kit.schema_file)
    local = LocalSettings.from_dict(
        {
            "data": str(data.expanduser().resolve()),
            "rows": 1 if rows is None else rows,
            "test_share": test_share,
            "seed": secrets.randbits(128) if test_seed is None else test_seed,
            "trial": test_seed is not None,
            "dialect": dialect or Dialect(),
        }
    )
    found = len(read_records(kit, local).rows.train)
    size = None
    if rows is None and local.trial:  # it must train as the simulation does
        size, local = NoisySize(size_noise=0.0), local.replace(rows=max(1, found))
    elif rows is None and (listed := _in_schema(schema, kit.config().region)):
        local = local.replace(rows=max(1, round(listed * (1 - test_share))))
    elif rows is None:
        size = size_within(policy.limit, policy.delta)
        local = local.replace(rows=size.release(found, schema.rows_per_person, SecureStream()))
    policy.require_small_delta(local.rows)
    if schema.cost:
        schema.cost.require_below(policy.delta, "`delta` in policy.yaml")
    make_private(kit.folder)
    # A second copy of the kit as it arrived gets the same origin, and so no second budget.
    authority = keys.fingerprint(keys.read_certificate(kit.ca_cert))
    ledger.create(files.digest([authority, kit.config().region]))
    if schema.cost:
        ledger.note_draft(policy, schema.cost)
    if size:  # before local.yaml has it, from where it would leave
        ledger.note_size(size, schema.person_column)
    keys.create_node_key(kit.key, kit.public_key)
    write_launchers(kit.folder, "node", here=True)
    make_private(kit.private)
    content = local.to_dict() | {
        "dialect": local.dialect.model_dump(mode="json", exclude_defaults=True)
    }
    text = _HEAD + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
    files.write_atomically(kit.local_file, text.encode(), private=True)
    return local


def _in_schema(schema: Schema, region: str) -> int | None:
    """Return the region's public number of rows, held-out ones included, if the schema has it."""
    sizes = schema.sizes if isinstance(schema.sizes, dict) else {}
    return next((rows for name, rows in sizes.items() if fold(name) == fold(region)), None)


def pack(kit: RegionKit) -> None:
    """Make the kit stop answering here, so that it can go on elsewhere with all its budget."""
    kit.require_joined()
    with kit.exclusive("node", _running(kit)):
        kit.ledger().pack()


def restore(kit: RegionKit, left: float | None = None) -> bool:
    """Make this copy the one that answers. Return whether its mask key had to go.

    `left` is the fraction of the budget that was left at last, where no record shows it.
    """
    kit.require_joined()
    # Without every entry, the rounds that the key has already masked are unknown.
    loses_key = left is not None and kit.mask_key.exists()

    def delete_old_secrets() -> None:
        # A session of secure aggregation may have gone further than the backup knows.
        stale = list(kit.private.glob("runs/*/secrets-*.json"))
        if loses_key:
            stale += [kit.roster_file, kit.mask_card, kit.mask_key]
        for path in stale:
            path.unlink(missing_ok=True)

    make_private(kit.folder)
    with kit.exclusive("node", _running(kit)):
        kit.ledger().restore(kit.policy(), kit.schema().person_column, left, delete_old_secrets)
    if kit.key.exists():
        kit.key.chmod(0o600)  # an archive may have lost the mode
    write_launchers(kit.folder, "node", here=True)
    return loses_key


def _running(kit: RegionKit) -> FedprivError:
    return FedprivError(f"A node is running with {kit.folder}.", "Stop it first.")
