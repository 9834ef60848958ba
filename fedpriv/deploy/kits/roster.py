"""A region's own mask key, and the roster of other regions' keys that it has pinned.

Both lie in the kit's private folder, which no kit arrives with: the coordinator made neither.
"""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.console import printable
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.kits.creation import check_names
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.strategies.aggregation.pinned.keys import PinnedKeys
from fedpriv.strategies.aggregation.secure import primitives
from fedpriv.strategies.messages import BadMessage

FORMAT = 1


def write_card(kit: RegionKit) -> None:
    """Make the key if there is none, and write its public half for the other regions."""
    kit.require_joined()
    if not kit.mask_key.exists():
        files.write_atomically(kit.mask_key, primitives.new_secret(), private=True)
    public = primitives.public_key(_secret(kit)).hex()
    files.write_json(kit.mask_card, {"format": FORMAT, "keys": {kit.config().region: public}})


def pin(kit: RegionKit, cards: Sequence[Path]) -> PinnedKeys:
    """Replace the roster by the regions of these cards, and this one."""
    write_card(kit)
    members = _read(kit.mask_card)
    for card in cards:
        (name, key), *more = _read(card).items()
        if more or members.setdefault(name, key) != key:
            raise FedprivError(
                f"{card} gives {printable(name)} a second key, or names several regions.",
                "Nothing was pinned. Get that file again from the region itself.",
            )
    check_names(list(members))
    try:
        in_common = primitives.agree(_secret(kit), members)
    except BadMessage as error:
        raise FedprivError(
            "One of these files holds no usable key.", "Nothing was pinned. Get them again."
        ) from error
    if len(members) < 2 or len(set(in_common.values())) < len(members):
        raise FedprivError(
            "A roster needs other regions, each with a key of its own.",
            "Nothing was pinned. Name the mask.pub of every other region.",
        )
    listed = {name: key.hex() for name, key in sorted(members.items())}
    files.write_json(kit.roster_file, {"format": FORMAT, "keys": listed}, private=True)
    return PinnedKeys(kit.config().region, _secret(kit), members)


def pinned_keys(kit: RegionKit) -> PinnedKeys | None:
    """Return what the kit has pinned, if anything."""
    if not kit.roster_file.exists():
        return None
    name, secret, members = kit.config().region, _secret(kit), _read(kit.roster_file)
    if members.get(name) != primitives.public_key(secret):
        raise FedprivError(
            f"{kit.roster_file} does not hold this region's own key.",
            "Pin the roster again with `fedpriv deploy roster`.",
        )
    return PinnedKeys(name, secret, members)


def readable_digest(pinned: PinnedKeys) -> str:
    """Return the roster's digest in groups, to be read out over the telephone."""
    return " ".join(textwrap.wrap(pinned.digest, 4))


def pin_all(kits: Mapping[str, RegionKit]) -> None:
    """Do on one machine what the regions do among themselves."""
    for kit in kits.values():
        write_card(kit)
    for kit in kits.values():
        pin(kit, [each.mask_card for each in kits.values()])


def _secret(kit: RegionKit) -> bytes:
    if not kit.mask_key.is_file() or kit.mask_key.stat().st_size != primitives.SECRET_BYTES:
        raise FedprivError(
            f"{kit.mask_key} is missing or damaged.",
            "Remove it and roster.json, make a new one with `fedpriv deploy roster`, and have "
            "every region pin that.",
        )
    return kit.mask_key.read_bytes()


def _read(path: Path) -> dict[str, bytes]:
    problem = FedprivError(
        f"{path} is not a region's mask.pub.",
        "Name the file that `fedpriv deploy roster KIT` wrote there, unchanged.",
    )
    if not path.is_file():
        raise FedprivError(f"There is no file {path}.", problem.fix)
    try:
        content = files.read_json(path)
        keys = {name: bytes.fromhex(key) for name, key in content["keys"].items()}
    except (FedprivError, KeyError, AttributeError, TypeError, ValueError) as error:
        raise problem from error
    files.require_format(path, content, FORMAT)
    if {len(key) for key in keys.values()} != {primitives.SECRET_BYTES}:
        raise problem
    return keys
