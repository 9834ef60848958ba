"""A reply that takes minutes to upload is limited by federation.timeout alone."""

import contextlib
import socket
import threading
import time

import pytest
from deploy.federations import BUDGET, LoopbackFederation, settings
from deploy.processes import isolated, nodes, server

from fedpriv.app.processes import free_port
from fedpriv.core import files
from fedpriv.deploy.coordinator import submit

BYTES_PER_SECOND = 20_000


@contextlib.contextmanager
def slow_uplink(server_port):
    """A port that leads to the server. All connections share one slow line towards it."""
    line = threading.Lock()

    def pass_on(source, target, slow):
        with contextlib.suppress(OSError), source, target:
            while data := source.recv(2048):
                if slow:
                    with line:
                        time.sleep(len(data) / BYTES_PER_SECOND)
                target.sendall(data)
                time.sleep(0.001 * slow)  # lets another connection have the line
            target.shutdown(socket.SHUT_RDWR)

    def accept(listener):
        with contextlib.suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", server_port))
                for way in ((near, far, True), (far, near, False)):
                    threading.Thread(target=pass_on, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield listener.getsockname()[1]


@pytest.mark.drill
@isolated
def test_an_upload_of_over_three_minutes_arrives(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 1, BUDGET.replace(metrics=()), free_port())
    east = federation.regions["East"]
    with server(federation.coordinator), slow_uplink(east.config().server.port) as port:
        config = east.config().replace(server=east.config().server.replace(port=port))
        files.write_json(east.folder / "kit.json", config.to_dict())
        with nodes(federation.regions):
            words = ("mechanism.epsilon=1", "train.rounds=1", "model.hidden=[990,990]")
            run = submit.submit(federation.coordinator, settings("run", *words))
    assert run.round(1).updates["East"].nbytes > 190 * BYTES_PER_SECOND
    assert federation.rounds_charged("East") == [1]
