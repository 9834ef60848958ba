"""`deploy init`: one kit for the coordinator and one for each region."""

import getpass
import json
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import jinja2

from fedpriv import __version__
from fedpriv.core import files
from fedpriv.core.console import printable
from fedpriv.core.errors import FedprivError, on_os_error
from fedpriv.datasets.schema import fold
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import (
    AWAITED,
    Address,
    CoordinatorConfig,
    CoordinatorKit,
    RegionConfig,
    RegionKit,
)
from fedpriv.privacy.policy import Policy
from fedpriv.strategies.public_plan import public_schema

_LONGEST_NAME = 100


def create_kits(
    folder: Path,
    schema_file: Path,
    regions: Sequence[str],
    server: Address,
    listen: Address,
    proposal: Policy,
) -> tuple[CoordinatorKit, dict[str, RegionKit]]:
    """Write the kits. `proposal` is the policy that each region starts from, and may change."""
    check_names(regions)
    public_schema(schema_file)
    folder = folder.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FedprivError(
            f"{folder} is in use, and fedpriv overwrites nothing.", "Name a new one."
        )
    coordinator = CoordinatorKit(folder / "coordinator")
    make_private(coordinator.folder)
    make_private(coordinator.private)
    keys.create_authority(coordinator.ca_cert, coordinator.ca_key)
    files.write_atomically(coordinator.schema_file, schema_file.read_bytes())
    authority = keys.fingerprint(keys.read_certificate(coordinator.ca_cert))
    kits = {}
    for name, stem in zip(regions, _folder_names(regions), strict=True):
        kit = kits[name] = RegionKit(folder / "regions" / stem)
        make_private(kit.folder)
        for shared in (coordinator.ca_cert, coordinator.schema_file):
            files.write_atomically(kit.folder / shared.name, shared.read_bytes())
        write_template(kit.policy_file, "policy.yaml", policy=proposal)
        write_launchers(kit.folder, "node", here=False)
        write_template(
            kit.folder / "README.md", "region.md", region=name, server=server, authority=authority
        )
        files.write_json(kit.config_file, RegionConfig(server=server, region=name).to_dict())
    config = CoordinatorConfig(
        server=server, listen=listen, regions=dict.fromkeys(regions, AWAITED)
    )
    write_launchers(coordinator.folder, "server", here=True)
    write_template(
        coordinator.folder / "README.md", "coordinator.md", config=config, authority=authority
    )
    files.write_json(coordinator.config_file, config.to_dict())
    return coordinator, kits


def check_names(regions: Sequence[str]) -> None:
    for position, name in enumerate(regions):
        if not name.strip() or not name.isprintable() or len(name) > _LONGEST_NAME:
            raise FedprivError(
                f"{name!r} cannot name a region.", f"Use 1 to {_LONGEST_NAME} printable characters."
            )
        if fold(name) in map(fold, regions[:position]):
            raise FedprivError(f"The region {name} is named twice.", "Name each one once.")


def make_private(folder: Path) -> None:
    with on_os_error(f"Cannot create {folder}", "Check permissions and free space."):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)


def _folder_names(regions: Sequence[str]) -> list[str]:
    stems = [re.sub(r"\W+", "-", fold(name))[:40].strip("-") or "region" for name in regions]
    if len(set(stems)) == len(stems):
        return stems
    return [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def _unit_word(word: object) -> str:
    """Quote one word of a systemd command line, in which % and $ would be expanded."""
    return json.dumps(str(word), ensure_ascii=False).replace("%", "%%").replace("$", "$$")


def _plain_markdown(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>#|&!])", r"\\\1", printable(str(text)))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
)
_TEMPLATES.filters |= {"unit_word": _unit_word, "shell": shlex.quote, "md": _plain_markdown}


def write_template(path: Path, template: str, **values: object) -> None:
    text = _TEMPLATES.get_template(f"{template}.j2").render(version=__version__, **values)
    files.write_atomically(path, text.encode())


def write_launchers(folder: Path, command: str, *, here: bool) -> None:
    """Write start.sh and a systemd unit; with `here`, for this Python, folder and user."""
    # -P: nothing is imported from the working folder, which may have come from someone else.
    program = [sys.executable, "-P", "-m", "fedpriv"] if here else ["fedpriv"]
    write_template(folder / "start.sh", "start.sh", program=program, command=command)
    (folder / "start.sh").chmod(0o755)
    write_template(
        folder / f"fedpriv-{command}.service",
        "unit.service",
        program=program,
        command=command,
        kit=str(folder.resolve() if here else "/var/lib/fedpriv/kit"),
        state=str(files.state_folder()) if here and command == "node" else None,
        user=getpass.getuser() if here else "fedpriv",
    )
