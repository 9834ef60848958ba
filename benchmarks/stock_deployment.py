"""The peer, deployed as Flower's manual has it: a process for each message, and `flwr run`."""

import contextlib
import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.stock_flower import write_stock_app
from fedpriv.app.flower_internals.endpoint import Endpoint
from fedpriv.app.processes import child_environment, free_port, supervised, wait_until_listening
from fedpriv.deploy.coordinator.superlink import admitted_keys, controlling
from fedpriv.deploy.kits import keys
from fedpriv.deploy.loopback import LoopbackFederation


@contextlib.contextmanager
def stock_federation(
    federation: LoopbackFederation, tensors: Path, rounds: int
) -> Iterator[Callable[[], int]]:
    """It borrows the kits' keys, and yields a count of the finished rounds."""
    coordinator, port = federation.coordinator, free_port()
    authority, address = str(coordinator.ca_cert), f"127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        home, log = Path(scratch), Path(scratch) / "log"

        def start(name: str, *command: str) -> "subprocess.Popen[bytes]":
            environment = child_environment(home / name) | {"PYTHONUNBUFFERED": "1"}
            return stack.enter_context(supervised(command, environment, home, log))

        keys.issue_server_certificate(
            coordinator.ca_cert, coordinator.ca_key, "127.0.0.1", home / "server.pem"
        )
        superlink = ["flower-superlink", "--host", "127.0.0.1", "--port", str(port)]
        superlink += ["--enable-supernode-auth", "--ssl-ca-certfile", authority]
        superlink += ["--ssl-certfile", "server.pem", "--ssl-keyfile", "server.pem"]
        if not wait_until_listening(port, start("link", *superlink)):
            raise RuntimeError(log.read_text())
        with controlling(Endpoint(port, b"", coordinator.ca_cert.read_bytes())) as control:
            control.accept_only(admitted_keys(coordinator))
        for number, kit in enumerate(federation.regions.values()):
            node = ["flower-supernode", "--superlink", address, "--root-certificates", authority]
            node += ["--auth-supernode-private-key", str(kit.key), "--port", str(free_port())]
            start(f"node{number}", *node, "--node-config", f"partition-id={number}")
        write_stock_app(
            home / "app", {"regions": str(tensors), "rounds": str(rounds), "done": "done"}
        )
        (home / "cli/.flwr").mkdir(parents=True)
        (home / "cli/.flwr/config.toml").write_text(
            f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "{address}"\n'
            f"root-certificates = {json.dumps(authority)}\n"
        )
        run = start("cli", "flwr", "run", "app", "--stream")

        def rounds_done() -> int:
            text = log.read_text()
            if run.poll() is not None or re.search(r"results and [1-9]\d* failures", text):
                raise RuntimeError(text)
            # By number, not by count: with Opacus imported, Flower logs each line twice.
            return max(map(int, re.findall(r"\[ROUND (\d+)/", text)), default=1) - 1

        yield rounds_done
