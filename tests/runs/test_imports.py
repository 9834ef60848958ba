"""Rules for the source's imports that import-linter cannot state."""

import ast
import graphlib
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import grimp
import pytest
from support import REPOSITORY

PUBLIC = ("flwr.app", "flwr.clientapp", "flwr.serverapp", "flwr.serverapp.strategy")


def non_public_flower(source):
    """The names imported from Flower that no public module lists, and any use of `__dict__`."""
    found = re.findall(r"metadata\.__dict__|FLWR_PRIVATE\w*", source)
    for node in ast.walk(ast.parse(source)):
        # A bare `import flwr.app` binds `flwr`, through which everything can be reached.
        if isinstance(node, ast.Import):
            found += [each.name for each in node.names if each.name.split(".")[0] == "flwr"]
        elif isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "flwr":
            listed = importlib.import_module(node.module).__all__ if node.module in PUBLIC else ()
            found += [each.name for each in node.names if each.name not in listed]
    return found


def test_one_package_alone_uses_what_flower_does_not_make_public():
    sources = [
        Path(folder, name)
        for folder, _, names in os.walk(REPOSITORY / "fedpriv", followlinks=True)
        for name in names
        if name.endswith(".py")
    ]
    assert REPOSITORY / "fedpriv/strategies/messages.py" in sources
    users = [path for path in sources if non_public_flower(path.read_text())]
    assert {path.parent for path in users} == {REPOSITORY / "fedpriv/app/flower_internals"}


@pytest.mark.parametrize(
    "source",
    [
        "import flwr",
        "from flwr import common",
        "from flwr.app import message",
        "from flwr.app.message import array",
        "def late():\n    from flwr.proto.node_pb2 import Node",
        "message.metadata.__dict__['_message_id'] = ''",
    ],
)
def test_a_non_public_name_is_noticed(source):
    assert non_public_flower(source)


def test_no_module_imports_itself_by_way_of_others():
    """Imports within functions count too."""
    graph = grimp.build_graph("fedpriv", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "fedpriv.cli.config" in imports["fedpriv.cli.run"]  # a late one
    graphlib.TopologicalSorter(imports).prepare()  # raises an error that names the circle


def test_flower_loads_offline_and_an_in_process_run_loads_no_more_of_it():
    script = (
        "import sys, fedpriv.deploy.protocol\n"
        "from flwr.supercore import telemetry\n"
        "assert telemetry.FLWR_TELEMETRY_ENABLED == '0'\n"
        "before = set(sys.modules)\n"
        "import fedpriv.app.local_grid\n"
        "print([name for name in set(sys.modules) - before if name.startswith('flwr')])"
    )
    unset = {name: value for name, value in os.environ.items() if not name.startswith("FLWR_")}
    done = subprocess.run([sys.executable, "-c", script], env=unset, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stdout + done.stderr
