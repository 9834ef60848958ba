"""`fedpriv deploy`. Each step is a function of the parsed arguments, imported when called."""

import argparse
import contextlib
import importlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from fedpriv.cli.arguments import parser
from fedpriv.core.progress import notify

_EXAMPLES = """
  fedpriv deploy demo
  fedpriv deploy init kits --server fl.example.org --schema schema.yaml --epsilon 2 \\
      --regions North South West
  fedpriv deploy server kits/coordinator
  fedpriv deploy join kits/regions/north north.csv
  fedpriv deploy admit kits/coordinator North kits/regions/north/node.pub
  fedpriv deploy node kits/regions/north
  fedpriv table kits/coordinator region gender --epsilon 0.5
  fedpriv deploy submit kits/coordinator mechanism.epsilon=1 out=runs/first
"""

_STEPS = {
    "demo": ("demo", "run a whole federation on this machine, then clean up"),
    "init": ("coordinator", "write a kit for the coordinator and one for each region"),
    "server": ("coordinator", "start the server"),
    "admit": ("coordinator", "accept a region's own public key"),
    "revoke": ("coordinator", "shut a region out"),
    "status": ("coordinator", "show who is connected, and what each has left"),
    "submit": ("coordinator", "train a run, or continue one"),
    "join": ("region", "name the data file, make a key and open the ledger"),
    "check": ("region", "try the file, schema, versions, certificate and connection"),
    "node": ("region", "start the node"),
    "ledger": ("region", "show what was spent, on what, and what is left"),
    "move": ("region", "stop answering here, before the kit goes to another machine"),
    "restore": ("region", "go on with a kit that was moved, or put back from a backup"),
    "key": ("region", "make or take in the regions' shared key for aggregation=ckks"),
    "roster": ("region", "make the region's mask key, or pin the others', to share the noise"),
    "attack": ("region", "attack a copy of a finished run with the region's own records"),
}
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(argv: list[str]) -> None:
    about = "Keep each region's rows on its own machine, under a privacy budget that it enforces."
    overview = parser("deploy", about, _EXAMPLES)
    steps = overview.add_subparsers(metavar="STEP", required=True, title="steps")
    parsers = {}
    for name, (role, purpose) in _STEPS.items():
        label = purpose if role == "demo" else f"{role}: {purpose}"
        parsers[name] = steps.add_parser(name, help=label, description=f"{label}.")
        if name not in ("demo", "init"):
            parsers[name].add_argument("kit", type=Path, metavar="KIT", help=f"the {role}'s kit")
    _add_arguments(parsers)
    if not argv or argv[0] not in parsers:
        overview.parse_args(argv or ["--help"])
        sys.exit(2)
    given = parsers[argv[0]].parse_intermixed_args(argv[1:])
    module = "region" if _STEPS[argv[0]][0] == "region" else "coordinator"
    getattr(importlib.import_module(f"fedpriv.cli.deploy.{module}"), argv[0])(given)


def _add_arguments(steps: dict[str, argparse.ArgumentParser]) -> None:
    add = steps["init"].add_argument
    add("folder", type=Path, metavar="FOLDER", help="a new folder for the kits")
    add("--server", required=True, metavar="HOST[:PORT]", help="as the regions reach it; port 8443")
    add("--schema", required=True, type=Path, metavar="FILE", help="the public schema")
    add("--regions", required=True, nargs="+", metavar="NAME")
    add("--epsilon", required=True, type=float, help="the budget to propose, for all runs together")
    add("--delta", type=float, default=1e-5, help="default: 1e-5")
    add("--listen", metavar="IP[:PORT]", help="default: all addresses, unless HOST is loopback")
    add = steps["join"].add_argument
    add("file", type=Path, metavar="FILE", help="the region's table")
    add("dialect", nargs="*", metavar="dataset.KEY=VALUE", help="how the file is written")
    add("--rows", type=int, metavar="N", help="the public size; default: counted, with noise")
    add("--test-share", type=float, default=0.3, metavar="SHARE", help="held out; default: 0.3")
    add("--test-seed", type=int, metavar="SEED", help="for a trial: repeat a noise-free simulation")
    for name in ("admit", "revoke"):
        steps[name].add_argument("region", metavar="REGION")
    steps["admit"].add_argument("key", type=Path, metavar="FILE", help="the region's node.pub")
    add = steps["restore"].add_argument
    add("--left", type=float, metavar="PERCENT", help="of the budget at last, if no record has it")
    add = steps["key"].add_argument
    add("file", type=Path, nargs="?", metavar="FILE", help="another region's key")
    add = steps["roster"].add_argument
    add("cards", type=Path, nargs="*", metavar="FILE", help="every other region's mask.pub")
    add = steps["attack"].add_argument
    add("run", type=Path, metavar="RUN", help="a copy of the coordinator's run")
    add = steps["submit"].add_argument
    add("--target", metavar="COLUMN", help="what to predict; default: the schema's target")
    add("--resume", type=Path, metavar="RUN", help="continue a run that stopped")
    steps["demo"].add_argument("--regions", type=int, default=7, metavar="N", help="default: 7")
    for name in ("demo", "submit", "attack"):
        add = steps[name].add_argument
        add("settings", nargs="*", metavar="KEY=VALUE", help="as for `fedpriv run`")


@contextlib.contextmanager
def orderly_stop(service: bool = False) -> Iterator[None]:
    """Let a signal end the block, but only after everything that the block started has ended.

    For a `service`, being stopped is a good end.
    """

    def stop(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]  # nohup
    earlier = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    except KeyboardInterrupt:
        if not service:
            raise
        notify("Stopped.")
    finally:
        for number, handler in earlier.items():
            if signal.getsignal(number) is stop:  # otherwise the process is on its way out
                signal.signal(number, handler)
