"""One short session with real Flower processes: what must work, and what must be refused."""

import http.client
import shutil
import ssl

import psutil
import pytest
from deploy.federations import LoopbackFederation, settings, train_content
from deploy.processes import PATIENCE, family, isolated, nodes, server
from deploy.uploads import an_unfinished_upload_holds_up_nobody
from flwr.app import Message
from flwr.cli.build import build_fab_from_disk
from flwr.proto.control_pb2 import ListNodesRequest
from flwr.supercore.control import ControlHttpClient
from flwr.superlink.routers.control import router as control_routes

from fedpriv.app.processes import free_port, write_bundle
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.coordinator import preflight, submit, superlink
from fedpriv.deploy.coordinator.session import connect
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.deploy.node.check import check_connection


@isolated
def test_a_deployment_over_tls_trains_and_refuses(tmp_path):
    federation = LoopbackFederation.create(tmp_path, regions=2, port=free_port(), rows=280)
    coordinator, east = federation.coordinator, federation.regions["East"]
    with server(coordinator) as running:
        strangers_are_refused(east, tmp_path)
        only_the_fleet_routes_are_open(coordinator)
        an_unfinished_upload_holds_up_nobody(federation)
        with nodes(federation.regions) as started:
            words = ("mechanism.epsilon=1", "train.rounds=2", "federation.timeout=300")
            run = submit.submit(coordinator, settings("run", *words))
            assert [list(saved.updates) for saved in run.rounds()[1:]] == [["East", "North"]] * 2
            assert run.results()["utility"]["scored_by"] == ["East", "North"]
            a_foreign_bundle_does_not_run(coordinator, east, tmp_path)
            assert federation.rounds_charged("East") == [1, 2]
            a_greedy_server_is_refused(coordinator, east)
            assert federation.rounds_charged("East") == [1, 2, 3]
            members = [each for top in (running, *started.values()) for each in family(top)]
            programs = " ".join(word for member in members for word in member.cmdline())
            assert "flower_supernode" in programs and "flower-superexec" not in programs
            listening = [each for each in psutil.net_connections() if each.status == "LISTEN"]
            assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
    assert [process.returncode for process in (running, *started.values())] == [0, 0, 0]


def strangers_are_refused(kit, folder):
    stranger = RegionKit(shutil.copytree(kit.folder, folder / "stranger"))
    check_connection(stranger)
    keys.create_node_key(stranger.key, stranger.public_key)
    with pytest.raises(FedprivError, match="does not accept this node's key"):
        check_connection(stranger)
    shutil.copy(kit.key, stranger.key)
    keys.create_authority(stranger.ca_cert, folder / "other.key")
    with pytest.raises(FedprivError, match="no valid certificate"):
        check_connection(stranger)


def only_the_fleet_routes_are_open(coordinator):
    def post(port, target):
        trust = ssl.create_default_context(cafile=coordinator.ca_cert)
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=trust)
        connection.request("POST", target, b"", {"content-type": "application/protobuf"})
        response = connection.getresponse()
        return response.status, response.getheader("server")

    public, runtime = coordinator.config().server.port, superlink.running_superlink(coordinator)
    # The same request does work behind the proxy, so it is the proxy that stops it.
    assert post(runtime.port, "/v1/control/list-nodes") == (200, "uvicorn")
    assert post(public, "/v1/fleet/pull-messages") == (401, "uvicorn")
    closed = [route.path for route in control_routes.routes]
    assert "/v1/control/start-run" in closed
    closed += ["/v1/runtime/acquire-task", "/v1/fleet/register-node", "/docs", "/health"]
    closed += [
        "/v1/fleet/../control/list-nodes",
        "/v1/fleet/%2e%2e/control/list-nodes",
        "/v1/fleet/get-run/../../control/list-nodes",
        "/v1/control/list-nodes?/v1/fleet/get-run",
        "//v1/control/list-nodes",
    ]
    assert {post(public, target) for target in closed} == {(404, None)}
    address = f"127.0.0.1:{public}"
    client = ControlHttpClient.from_server_address(address, False, runtime.ca_cert, [])
    with client, pytest.raises(Exception, match="404"):
        client.ListNodes(ListNodesRequest())


def ask(grid, kit, **changes):
    """Past the coordinator's own check of what fits."""
    node = preflight.connected(grid)[kit.config().region]
    sent = list(
        grid.push_messages([Message(train_content(kit, **changes), node, "train", ttl=PATIENCE)])
    )
    while not (replies := grid.pull_messages(sent)):
        pass
    return replies[0]


def a_foreign_bundle_does_not_run(coordinator, kit, folder):
    app, trace = folder / "foreign", folder / "it-ran"
    write_bundle(app, {})
    (app / "foreign.py").write_text(f"open({str(trace)!r}, 'w')\napp = None\n")
    project = (app / "pyproject.toml").read_text().replace('"README.md"', '"foreign.py"')
    (app / "pyproject.toml").write_text(project.replace("fedpriv.app.client", "foreign"))
    with connect(coordinator, build_fab_from_disk(app)) as grid:
        assert "only the fedpriv that its operator installed" in ask(grid, kit).error.reason
    assert not trace.exists()


def a_greedy_server_is_refused(coordinator, kit):
    with connect(coordinator) as grid:
        assert "without noise" in ask(grid, kit, plan={"noise_multiplier": 0.0}).error.reason
        costly = {"steps": 110}  # about two thirds of the budget
        assert ask(grid, kit, plan=costly, round=3).has_content()
        assert "privacy budget" in ask(grid, kit, plan=costly, round=4).error.reason
