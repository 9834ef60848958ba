"""A kit is the one folder that a party needs: its settings, its keys and what it has recorded."""

import contextlib
import ipaddress
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self, TypeVar
from urllib.parse import urlsplit

import yaml
from pydantic import Field, field_validator

from fedpriv.core import files
from fedpriv.core.errors import FedprivError, on_os_error
from fedpriv.core.settings.base import Count, Frozen, Natural
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.schema_file import read_schema
from fedpriv.privacy.policy import FORMAT as POLICY_FORMAT
from fedpriv.privacy.policy import Policy

if TYPE_CHECKING:
    from fedpriv.store.ledger import Ledger

FORMAT = 1
CONFIG = "kit.json"
# The coordinator's proxy adds these to each response, for a node to compare with its own.
VERSION_HEADER, SCHEMA_HEADER = "fedpriv-version", "fedpriv-schema"
DEFAULT_PORT = 8443
AWAITED = ""  # in place of the key of a region that has not sent one yet

Content = TypeVar("Content", bound=Frozen)

_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


class Address(Frozen):
    """Where the server is. It goes into certificates and configuration, so it is checked."""

    host: str
    port: Annotated[int, Field(strict=True, ge=1, le=65535)]

    @staticmethod
    def parse(text: str, default_port: int = DEFAULT_PORT) -> "Address":
        try:
            parts = urlsplit(f"//{text}")
            port = default_port if parts.port is None else parts.port
        except ValueError as error:
            raise _not_an_address(text) from error
        if parts.netloc != text or "@" in text or not port:
            raise _not_an_address(text)
        return Address(host=parts.hostname or "", port=port)

    @field_validator("host")
    @classmethod
    def _check_host(cls, host: str) -> str:
        if not _HOST_NAME.fullmatch(host) and ("%" in host or _ip(host) is None):
            raise _not_an_address(host)
        return host

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def default_listener(self) -> "Address":
        """Return where to listen. A server that regions reach on loopback listens nowhere else."""
        ip = _ip("127.0.0.1" if self.host == "localhost" else self.host)
        if ip and ip.is_loopback:
            return self.replace(host=str(ip))
        return self.replace(host="::" if ip and ip.version == 6 else "0.0.0.0")


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def _not_an_address(text: str) -> FedprivError:
    return FedprivError(
        f"{text!r} is not an address.",
        "Write HOST or HOST:PORT, as in fl.example.org:8443 or [::1]:8443.",
    )


class CoordinatorConfig(Frozen):
    format: int = FORMAT
    role: Literal["coordinator"] = "coordinator"
    server: Address
    listen: Address
    regions: dict[str, str | None]  # each one's public key; AWAITED at first, None once revoked


class RegionConfig(Frozen):
    format: int = FORMAT
    role: Literal["region"] = "region"
    server: Address
    region: str


class LocalSettings(Frozen):
    """What a region's operator decides when joining. No kit arrives with it."""

    format: int = FORMAT
    data: str
    rows: Count  # the public number of training rows: declared, or released with noise
    test_share: Annotated[float, Field(strict=True, ge=0, lt=1)]
    seed: Natural  # picks the held-out rows, and the batches of a run without noise
    trial: bool = False  # hold out the same rows as a simulation with that seed
    dialect: Dialect = Dialect()


@dataclass(frozen=True)
class _Entry:
    """An attribute that is the path of a file or folder in the kit."""

    name: str

    def __get__(self, kit: "Kit", _: object = None) -> Path:
        return kit.folder / self.name


@dataclass(frozen=True)
class Kit:
    folder: Path

    role: ClassVar[str]
    config_file = _Entry(CONFIG)
    ca_cert = _Entry("ca.crt")
    schema_file = _Entry("schema.yaml")
    private = _Entry("private")

    @classmethod
    def open(cls, folder: Path) -> Self:
        kit = cls(folder.expanduser().resolve())
        if not kit.config_file.is_file():
            raise FedprivError(
                f"{kit.folder} is not a kit: it has no {CONFIG}.",
                f"Name the {cls.role}'s folder that `fedpriv deploy init` wrote.",
            )
        if files.read_json(kit.config_file).get("role") != cls.role:
            raise FedprivError(
                f"{kit.folder} is not a {cls.role}'s kit.",
                "`fedpriv deploy --help` says who runs what.",
            )
        return kit

    def schema(self) -> Schema:
        return read_schema(self.schema_file)

    def schema_digest(self) -> str:
        return files.digest(self.schema().to_dict())

    @contextlib.contextmanager
    def exclusive(self, job: str, busy: FedprivError) -> Iterator[None]:
        """Lock the kit for `job`, or raise `busy` if another process is doing it."""
        with contextlib.ExitStack() as stack:
            with on_os_error(f"Cannot write in {self.private}", "Run this as the kit's owner."):
                try:
                    stack.enter_context(files.locked(self.private / f"{job}.lock", wait=False))
                except BlockingIOError:
                    raise busy from None
            yield


class CoordinatorKit(Kit):
    role = "coordinator"
    ca_key = _Entry("private/ca.key")
    bundle = _Entry("private/app.fab")  # built when the server starts, to save each command that

    def config(self) -> CoordinatorConfig:
        return _read(self.config_file, CoordinatorConfig)

    def admitted(self) -> dict[str, str]:
        """Return the public key of each region that is not revoked, in the order of their names."""
        return {name: key for name, key in sorted(self.config().regions.items()) if key}

    def awaited(self) -> list[str]:
        """Return the regions whose key has not been admitted yet."""
        return [name for name, key in sorted(self.config().regions.items()) if key == AWAITED]

    def set_key(self, region: str, key: str | None) -> None:
        config = self.config()
        changed = config.replace(regions={**config.regions, region: key})
        files.write_json(self.config_file, changed.to_dict())


class RegionKit(Kit):
    role = "region"
    key = _Entry("node.key")
    public_key = _Entry("node.pub")
    policy_file = _Entry("policy.yaml")
    local_file = _Entry("local.yaml")
    ckks_key = _Entry("private/ckks.key")
    mask_key = _Entry("private/mask.key")
    mask_card = _Entry("mask.pub")
    roster_file = _Entry("private/roster.json")

    def config(self) -> RegionConfig:
        return _read(self.config_file, RegionConfig)

    def policy(self) -> Policy:
        policy = _read(self.policy_file, Policy)
        if self.local_file.exists():
            policy.require_small_delta(self.local().rows)
        return policy

    def local(self) -> LocalSettings:
        self.require_joined()
        return _read(self.local_file, LocalSettings)

    def ledger(self) -> "Ledger":
        from fedpriv.store.ledger import FILE, Ledger

        return Ledger(self.folder / FILE)

    def run_folder(self, run_id: str) -> Path:
        # A run's id is the server's text, and no part of a path.
        return self.private / "runs" / files.digest(run_id)[:32]

    def require_joined(self) -> None:
        if not self.local_file.exists() and not self.private.exists():
            raise FedprivError(
                f"The kit {self.folder} has no data file yet.",
                "Give it one with `fedpriv deploy join KIT FILE`.",
            )


class _PolicyLoader(yaml.SafeLoader):
    """Reads 1e-5 as a number, and refuses a repeated key, whose last value would silently win."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:  # type: ignore[type-arg]
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.YAMLError("a key stands twice")
        return mapping


_PolicyLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[0-9.]*[0-9][eE][-+]?[0-9]+$"), list("0123456789.")
)


def _read(path: Path, kind: type[Content]) -> Content:
    try:
        is_json = path.name == CONFIG
        content = files.read_json(path) if is_json else yaml.load(path.read_bytes(), _PolicyLoader)
    except OSError as error:
        raise FedprivError(f"Cannot read {path}: {error.strerror}.", "Put it back.") from error
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise FedprivError(f"{path} is not valid YAML: {reason}.", "Correct it.") from error
    if not isinstance(content, dict) or "format" not in content:
        raise FedprivError(f"{path} has no `format` line.", f"Begin it with `format: {FORMAT}`.")
    files.require_format(path, content, POLICY_FORMAT if kind is Policy else FORMAT)
    if unknown := [key for key in content if key not in kind.model_fields]:
        raise FedprivError(
            f"{path} has the unknown key {unknown[0]}.",
            f"Its keys are {', '.join(kind.model_fields)}.",
        )
    try:
        return kind.from_dict(content)
    except FedprivError as error:
        raise FedprivError(f"In {path}: {error.cause}", error.fix) from error
