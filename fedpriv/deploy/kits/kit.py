"""A kit is the one folder that a party needs: its settings, its keys and what it has recorded."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import yaml
from pydantic import Field

from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import locked
from fedpriv.core.settings.base import Count, Frozen, Natural
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.schema_file import read_schema
from fedpriv.deploy.kits.address import Address
from fedpriv.privacy.policy import Policy

if TYPE_CHECKING:
    from fedpriv.privacy.ledger import Ledger

FORMAT = 1
CONFIG = "kit.json"
# The coordinator's proxy adds these to each response, for a node to compare with its own.
VERSION_HEADER, SCHEMA_HEADER = "fedpriv-version", "fedpriv-schema"

Content = TypeVar("Content", bound=Frozen)


class CoordinatorConfig(Frozen):
    format: int = FORMAT
    role: Literal["coordinator"] = "coordinator"
    server: Address
    listen: Address
    regions: dict[str, str | None]  # each one's public key; None once it is revoked


class RegionConfig(Frozen):
    format: int = FORMAT
    role: Literal["region"] = "region"
    server: Address
    region: str


class LocalSettings(Frozen):
    """What a region's operator decides when joining. No kit arrives with it."""

    format: int = FORMAT
    data: str
    rows: Count  # the declared number of training rows, which is public
    test_share: Annotated[float, Field(strict=True, ge=0, lt=1)]
    seed: Natural  # picks the held-out rows, and the batches of a run without noise
    trial: bool = False  # hold out the same rows as a simulation with that seed
    dialect: Dialect = Dialect()


@dataclass(frozen=True)
class Kit:
    folder: Path

    @property
    def ca_cert(self) -> Path:
        return self.folder / "ca.crt"

    @property
    def schema_file(self) -> Path:
        return self.folder / "schema.yaml"

    @property
    def private(self) -> Path:
        return self.folder / "private"

    def schema(self) -> Schema:
        return read_schema(self.schema_file)

    @contextlib.contextmanager
    def exclusive(self, job: str, busy: FedprivError) -> Iterator[None]:
        """Only one process at a time does `job` with this kit."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locked(self.private / f"{job}.lock", wait=False))
            except BlockingIOError:
                raise busy from None
            except OSError as error:
                raise FedprivError(
                    f"Cannot write in {self.private}: {error.strerror}.",
                    "Run this as the kit's owner.",
                ) from error
            yield


@dataclass(frozen=True)
class CoordinatorKit(Kit):
    @staticmethod
    def open(folder: Path) -> "CoordinatorKit":
        return CoordinatorKit(_kit_folder(folder, "coordinator"))

    @property
    def ca_key(self) -> Path:
        return self.private / "ca.key"

    def config(self) -> CoordinatorConfig:
        return _read(self.folder / CONFIG, CoordinatorConfig)

    def admitted(self) -> dict[str, str]:
        """The public key of each region that is not revoked, in the order of their names."""
        return {name: key for name, key in sorted(self.config().regions.items()) if key}

    def set_key(self, region: str, key: str | None) -> None:
        config = self.config()
        changed = config.replace(regions={**config.regions, region: key})
        files.write_json(self.folder / CONFIG, changed.to_dict())


@dataclass(frozen=True)
class RegionKit(Kit):
    @staticmethod
    def open(folder: Path) -> "RegionKit":
        return RegionKit(_kit_folder(folder, "region"))

    @property
    def key(self) -> Path:
        return self.folder / "node.key"

    @property
    def public_key(self) -> Path:
        return self.folder / "node.pub"

    @property
    def policy_file(self) -> Path:
        return self.folder / "policy.yaml"

    @property
    def local_file(self) -> Path:
        return self.folder / "local.yaml"

    @property
    def ckks_key(self) -> Path:
        return self.private / "ckks.key"

    def config(self) -> RegionConfig:
        return _read(self.folder / CONFIG, RegionConfig)

    def policy(self) -> Policy:
        policy = _read(self.policy_file, Policy)
        if self.local_file.exists():
            policy.require_small_delta(self.local().rows)
        return policy

    def local(self) -> LocalSettings:
        self.require_joined()
        return _read(self.local_file, LocalSettings)

    def ledger(self) -> "Ledger":
        from fedpriv.privacy.ledger import Ledger

        return Ledger(self.folder / "ledger.sqlite")

    def run_folder(self, run_id: str) -> Path:
        # A run's id is the server's text, and no part of a path.
        return self.private / "runs" / files.digest(run_id)[:32]

    def require_joined(self) -> None:
        if not self.local_file.exists() and not self.private.exists():
            raise FedprivError(
                f"The kit {self.folder} has no data file yet.",
                "Give it one with `fedpriv deploy join KIT FILE`.",
            )


def person_column(schema: Schema) -> str | None:
    return schema.person.column if schema.person else None


def _kit_folder(folder: Path, role: str) -> Path:
    folder = folder.expanduser().resolve()
    if not (folder / CONFIG).is_file():
        raise FedprivError(
            f"{folder} is not a kit: it has no {CONFIG}.",
            f"Name the {role}'s folder that `fedpriv deploy init` wrote.",
        )
    if files.read_json(folder / CONFIG).get("role") != role:
        raise FedprivError(
            f"{folder} is not a {role}'s kit.", "`fedpriv deploy --help` says who runs what."
        )
    return folder


class _Loader(yaml.SafeLoader):
    """Reads 1e-5 as a number, and refuses a repeated key, whose last value would silently win."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:  # type: ignore[type-arg]
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.YAMLError("a key stands twice")
        return mapping


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[0-9.]*[0-9][eE][-+]?[0-9]+$"), list("0123456789.")
)


def _read(path: Path, kind: type[Content]) -> Content:
    try:
        content = (
            files.read_json(path) if path.name == CONFIG else yaml.load(path.read_bytes(), _Loader)
        )
    except OSError as error:
        raise FedprivError(f"Cannot read {path}: {error.strerror}.", "Put it back.") from error
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise FedprivError(f"{path} is not valid YAML: {reason}.", "Correct it.") from error
    if not isinstance(content, dict) or "format" not in content:
        raise FedprivError(f"{path} has no `format` line.", f"Begin it with `format: {FORMAT}`.")
    files.require_format(path, content, FORMAT)
    if unknown := [key for key in content if key not in kind.model_fields]:
        raise FedprivError(
            f"{path} has the unknown key {unknown[0]}.",
            f"Its keys are {', '.join(kind.model_fields)}.",
        )
    try:
        return kind.from_dict(content)
    except FedprivError as error:
        raise FedprivError(f"In {path}: {error.cause}", error.fix) from error
