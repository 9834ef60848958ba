"""`deploy restore`: go on with a kit that was moved, or put back from a backup."""

from fedpriv.core.errors import FedprivError
from fedpriv.deploy.kits.creation import make_private, write_launchers
from fedpriv.deploy.kits.kit import RegionKit, person_column


def pack(kit: RegionKit) -> None:
    """Make the kit stop answering here, so that it can go on elsewhere with all its budget."""
    kit.require_joined()
    with kit.exclusive("node", _running(kit)):
        kit.ledger().pack()


def restore(kit: RegionKit, left: float | None = None) -> bool:
    """Make this copy the one that answers. Return whether its mask key had to go.

    `left` is the share of the budget that was left at last, where no record shows it.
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
        kit.ledger().restore(kit.policy(), person_column(kit.schema()), left, delete_old_secrets)
    if kit.key.exists():
        kit.key.chmod(0o600)  # an archive may have lost the mode
    write_launchers(kit.folder, "node", here=True)
    return loses_key


def _running(kit: RegionKit) -> FedprivError:
    return FedprivError(f"A node is running with {kit.folder}.", "Stop it first.")
