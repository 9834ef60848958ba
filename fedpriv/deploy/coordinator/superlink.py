"""`deploy server`: Flower's SuperLink on loopback, and HAProxy in front of it for the nodes."""

import os
import secrets
import shutil
import socket
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from fedpriv.app.flower_tools import free_port, wait_until_listening
from fedpriv.app.supervisor import supervised
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify
from fedpriv.deploy.coordinator.control import announced, controlling, register_admitted
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.address import Address
from fedpriv.deploy.kits.creation import write_page
from fedpriv.deploy.kits.kit import CoordinatorKit
from fedpriv.deploy.node.knock import SCHEMA_HEADER, VERSION_HEADER
from fedpriv.deploy.runtime import Runtime, quiet_environment

# All that an admitted SuperNode calls, under /v1/fleet/.
FLEET_ROUTES = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "pull-object",
    "push-object",
    "confirm-message-received",
)


def find_proxy() -> str:
    folders = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin"])
    if not (proxy := shutil.which("haproxy", path=folders)):
        raise FedprivError(
            "HAProxy is not installed, and without it the nodes' port would be open to anyone.",
            "Install it: `apt-get install haproxy`, or conda-forge's haproxy.",
        )
    return proxy


def run_server(kit: CoordinatorKit) -> NoReturn:
    """Serve until stopped. The SuperLink keeps nothing: a run's state is the run's folder."""
    card, proxy = kit.card(), find_proxy()
    running = FedprivError(f"A server is already running with {kit.folder}.", "Stop it first.")
    with kit.claimed("server", running), tempfile.TemporaryDirectory(prefix="fedpriv-") as scratch:
        _require_free(card.listen)
        home = Path(scratch)
        runtime, environment = _prepare(kit, home), quiet_environment(home)
        superlink = ["flower-superlink", "--host", "127.0.0.1", "--port", str(runtime.port)]
        superlink += ["--ssl-ca-certfile", "ca.crt", "--enable-supernode-auth"]
        superlink += ["--ssl-certfile", "server.pem", "--ssl-keyfile", "server.pem"]
        superlink += ["--isolation", "process", "--superexec-auth-secret-file", "secret"]
        with supervised(superlink, environment, home) as link:
            if not wait_until_listening(runtime.port, link):
                raise FedprivError("Flower's SuperLink did not start.", "Its output is above.")
            # The proxy comes last, so that no admitted node is turned away as unknown.
            with controlling(runtime) as control:
                register_admitted(control, kit)
            guard = [proxy, "-db", "-f", "haproxy.cfg"]
            with announced(kit, runtime), supervised(guard, environment, home) as front:
                notify(f"Listening on {card.listen} for {len(kit.admitted())} regions.")
                while link.poll() is None and front.poll() is None:
                    time.sleep(0.2)
                ended = "HAProxy" if link.poll() is None else "Flower's SuperLink"
    raise FedprivError(f"{ended} has ended.", "Start the server again; its output is above.")


def _prepare(kit: CoordinatorKit, home: Path) -> Runtime:
    card = kit.card()
    keys.issue_server_certificate(
        kit.authority, kit.authority_key, card.server.host, home / "server.pem"
    )
    runtime = Runtime(free_port(), secrets.token_bytes(32), kit.authority.read_bytes())
    files.write_atomically(home / "ca.crt", kit.authority.read_bytes())
    files.write_atomically(home / "secret", runtime.secret, private=True)
    write_page(
        home / "haproxy.cfg",
        "haproxy.cfg",
        listen=card.listen,
        superlink=runtime.address,
        routes=FLEET_ROUTES,
        version_header=VERSION_HEADER,
        schema_header=SCHEMA_HEADER,
        schema=files.digest(kit.schema().to_dict()),
    )
    return runtime


def _require_free(listen: Address) -> None:
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    try:
        socket.create_server((listen.host, listen.port), family=family).close()
    except OSError as error:
        raise FedprivError(
            f"Cannot listen on {listen}: {os.strerror(error.errno or 0)}.",
            "Stop what uses that port, or change `listen` in the kit's kit.json.",
        ) from error
