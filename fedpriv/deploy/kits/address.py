"""Where the server is. The text goes into certificates and configuration, so it is checked."""

import contextlib
import ipaddress
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.base import Frozen

DEFAULT_PORT = 8443

_HOST_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


class Address(Frozen):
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
        """A server that regions reach on loopback listens nowhere else."""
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
