"""Small runs and command-line calls for tests of every area."""

import functools
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from fedpriv import PrivateFedAvg
from fedpriv.cli.config import normalised, parse
from fedpriv.core.settings.overrides import with_values
from fedpriv.queries.by_recipe import queries_in
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import complete
from fedpriv.strategies.loop import Directory, RoundLoop
from fedpriv.strategies.messages import Request

REPOSITORY = Path(__file__).parent.parent
SMALL = ("dataset.rows=2100", "train.rounds=3", "model.hidden=[8]", "trainer=fused", "attacks=[]")


def small_settings(out, *words):
    """Later words replace earlier ones. As in Python, Hydra composes nothing: that is slow."""
    merged = {word.partition("=")[0]: word for word in (*SMALL, *words)}
    given = map(parse, normalised([*merged.values(), f"out={out}"]))
    return with_values({}, {each.key_or_group: each.value() for each in given})


def small_run(out, *words):
    """A finished run, and its summary."""
    run = create_run(small_settings(out, *words))
    return run, complete(run).to_dict()


def fedpriv_command(*arguments):
    return [sys.executable, "-m", "fedpriv", *map(str, arguments)]


def run_fresh(*commands):
    """What the commands print in one new process, and the modules that it has loaded by then."""
    script = (
        "import sys\n"
        "from fedpriv.cli.main import main\n"
        f"for words in {commands!r}:\n"
        "    try: code = main(words)\n"
        "    except SystemExit as stop: code = stop.code\n"
        "    assert code == 0, words\n"
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *printed, modules = done.stdout.splitlines()
    return "\n".join(printed), set(modules.split())


def loopback_only(command):
    """`command` in a network namespace with loopback alone. Skips where there can be none."""
    if not _can_unshare():
        pytest.skip("needs unshare and ip, to keep Ray and Flower off the network")
    return [*_UNSHARE, "sh", "-c", 'ip link set lo up && "$@"', "sh", *map(str, command)]


_UNSHARE = ["unshare", "--map-root-user", "-n", "-p", "-f", "--mount-proc", "--kill-child"]


@functools.cache
def _can_unshare():
    if not (shutil.which("unshare") and shutil.which("ip")):
        return False
    return subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


def unpack_stored(name):
    """Files that a release wrote, into the current folder."""
    shutil.unpack_archive(REPOSITORY / f"tests/runs/stored/{name}.tar.xz", ".", filter="data")


class Fixed(Directory):
    """Gives the nodes that `nodes` returns, whoever is absent."""

    def __init__(self, nodes):
        self.nodes = nodes

    def find(self, grid, names, needed, timeout):
        return self.nodes(), {}


def train_on(run, grid, absent=(), strategy=PrivateFedAvg):
    """Train `run` over `grid`, with one node for each region."""
    nodes = dict(zip(run.recipe.names, grid.get_node_ids(), strict=True))
    present = Fixed(lambda: {name: node for name, node in nodes.items() if name not in absent})
    return strategy._on(RoundLoop(run.manifest, present, run)).start(grid)


def releases(run):
    """How many different updates each region may have released."""
    return Counter({name: asked.total() for name, asked in run.log().released().items()})


def scorings(run):
    """The noise multipliers, by region, of each table of scores that counts towards ε."""
    asked = {(each.round, each.attempt): each.queries for each in run.log().requests}
    return [
        {name: query.terms.noise_multiplier for name, query in queries.items()}
        for queries in asked.values()
        if any(query.part == "test" for query in queries.values())
    ]


def request_for(run, number, name):
    query = queries_in(run.recipe, number, run.settings.trainer)[name]
    common = Request.common(run.manifest, number, run.recipe.aggregation, run)
    return Request(region=name, query=query, **common)


def with_plan(request, **changes):
    return request.replace(query=request.query.replace(plan=request.query.plan.replace(**changes)))


def membership_result(observer, auc, found=0.01, bound=None, half_width=0.01):
    """A membership attack's result as it is stored, to plant in a summary."""
    chance = {"auc": 0.5, "auc_interval": [0.45, 0.55]}
    return {
        **{"observer": observer, "knowledge": "", "known_share": 1.0, "bound": bound},
        **{"auc": auc, "auc_interval": [auc - half_width, auc + half_width]},
        **{"members": 1000, "non_members": 1000, "accuracy": 0.5, "f1": 0.5},
        **{"advantage": 0.0, "advantage_interval": [0.0, 0.0], "regions": {}, "classes": {}},
        **{"tpr_at_1pct_fpr": found, "tpr_at_1pct_fpr_interval": [found * 0.8, found * 1.2]},
        **{"tpr_at_0.1pct_fpr": None, "tpr_at_0.1pct_fpr_interval": None},
        "roc": {"fpr": [0.0, 1.0], "tpr": [0.0, 1.0]},
        "ties": {"tied_share": 0.0, "identical_share": 0.0, "auc_ceiling": 1.0},
        "controls": {"shuffled": chance, "known_leak": {**chance, "found": True}},
    }


def membership_bound(auc, found=0.5):
    return {"auc": auc, "advantage": 0.5, "tpr_at_1pct_fpr": found, "tpr_at_0.1pct_fpr": found}


def audit_result(**changes):
    """An audit's result as it is stored. Unchanged, it contradicts nothing."""
    return {
        **{"observer": "server", "region": "East", "knowledge": "", "note": ""},
        **{"epsilon_lower_bound": 0.0, "epsilon_lower_bound_gaussian": 0.0, "epsilon_ceiling": 3.0},
        **{"claimed_epsilon": 1.0, "delta": 1e-5, "confidence": 0.95, "refuted": False},
        **{"noise_ratio": 1.0, "noise_as_claimed": True, "canaries": 256, "tallies": []},
        **changes,
    }
