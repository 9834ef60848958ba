"""`deploy join`: a region's operator makes a kit their own."""

import secrets
from pathlib import Path

import yaml

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.creation import make_private, write_launchers
from fedpriv.deploy.kits.kit import LocalSettings, RegionKit
from fedpriv.deploy.node.records import read_records

_HEAD = """\
# This region's own settings. Of these, the coordinator learns `rows` alone.
# `seed` picks the held-out rows, and the batches of a run without noise. It never decides noise.
"""


def join(
    kit: RegionKit,
    data: Path,
    *,
    rows: int | None = None,
    test_share: float = 0.3,
    test_seed: int | None = None,
    dialect: Dialect | None = None,
    own_key: bool = False,
) -> LocalSettings:
    """Name the data, open the ledger, and write the start files anew for this machine."""
    ledger = kit.ledger()
    # Refusing these also keeps a kit's author from planting a seed, a path or a shared key.
    for trace in (kit.local_file, kit.private, ledger.path, ledger.seal):
        if trace.exists() or trace.is_symlink():
            raise FedprivError(
                f"This kit has joined before ({trace} exists), and its ledger is never reset.",
                "To change the file or the declared size, edit local.yaml. "
                "If you have only just received the kit, do not trust it.",
            )
    policy = kit.policy()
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
    if rows is None:
        # Rounding makes it unlikely, not impossible, that one person changes the public figure.
        local = local.replace(rows=max(1, found if local.trial else int(float(f"{found:.2g}"))))
    policy.require_small_delta(local.rows)
    if draft := kit.schema().cost:
        draft.require_below(policy.delta, "`delta` in policy.yaml")
    make_private(kit.folder)
    if own_key:
        keys.create_node_key(kit.key, kit.public_key)
    elif kit.key.exists():
        kit.key.chmod(0o600)  # an archive or a mail may have lost the mode
    write_launchers(kit.folder, "node", here=True)
    make_private(kit.private)
    ledger.create()
    if draft:
        ledger.note_draft(policy, draft)
    content = local.to_dict() | {
        "dialect": local.dialect.model_dump(mode="json", exclude_defaults=True)
    }
    text = _HEAD + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
    files.write_atomically(kit.local_file, text.encode(), private=True)
    return local
