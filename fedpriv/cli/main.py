"""The `fedpriv` command. Each subcommand is a function of its words, imported when called."""

import atexit
import contextlib
import gc
import importlib
import io
import sys

from fedpriv import __version__
from fedpriv.core.errors import FedprivError, did_you_mean

COMMANDS = {
    "study": "create a study from a file, or show what one has asked and has left",
    "check": "ask a study whether any region's data is off",
    "table": "ask a study for counts, shares, totals, means or quantiles",
    "regress": "ask a study for a linear, logistic or Poisson regression",
    "train": "ask a study for a model",
    "synthesize": "ask a study for synthetic rows",
    "run": "train, save the rounds, attack and report; -m sweeps",
    "attack": "attack a saved run, or all that a study has answered",
    "resume": "continue an interrupted run or sweep",
    "report": "write report.html for a run or a sweep",
    "inspect": "show how a file is read, and draft its schema",
    "predict": "apply a run, a release or an ONNX file to a table",
    "refine": "give each region a model of its own, from the shared one and its own rows",
    "explain": "show which features drive a run's model, and how",
    "export": "write a run's model as ONNX",
    "release": "write a folder that may be published: the results, their page and their guarantee",
    "plan": "turn a tolerated risk into noise, without data",
    "select": "pick a sweep's best run within a privacy budget",
    "deploy": "train on real machines",
}
# A command is `main` in the module of its name, or else the function of its name in one of these.
_SHARED_MODULES = dict.fromkeys(("resume", "attack", "report"), "run")
_SHARED_MODULES |= dict.fromkeys(("predict", "explain", "export", "release"), "publish")
_SHARED_MODULES |= dict.fromkeys(("study", "table", "train"), "study")

_EXAMPLES = """
examples:
  fedpriv study pay staff.csv --epsilon 3       one budget for all that follows
  fedpriv table pay gender grade --epsilon 0.5  counts, with their intervals
  fedpriv regress pay 'quit ~ age' --epsilon 1  coefficients, with their intervals
  fedpriv train pay quit --epsilon 1            a model
  fedpriv release pay public                    one page with every result, and one ε
  fedpriv run                                   the bundled survey, with DP-SGD
  fedpriv run mechanism.epsilon=1               calibrate the noise to a budget
  fedpriv run experiment=noise_sweep            what more noise costs and buys
  fedpriv inspect survey.sav                    start from your own file
  fedpriv attack runs/first 'attacks=[canary]'  audit a saved run

`fedpriv COMMAND --help` says more."""


def main(argv: list[str] | None = None) -> int:
    if argv is None:
        # The libraries make a million lasting objects as they load. Searching those for garbage,
        # again and again and once more at exit, would cost a fifth of a short run.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack ε, or a region's name
            sys.stdout.reconfigure(errors="backslashreplace")
        argv = sys.argv[1:]
    command, *arguments = argv or ["--help"]
    try:
        if command in ("-h", "--help"):
            print(_usage())
        elif command == "--version":
            print(f"fedpriv {__version__}")
        elif module := _SHARED_MODULES.get(command):
            getattr(importlib.import_module(f"fedpriv.cli.{module}"), command)(arguments)
        elif command in COMMANDS:
            importlib.import_module(f"fedpriv.cli.{command}").main(arguments)
        else:
            fix = did_you_mean(command, COMMANDS, "`fedpriv --help` lists them.")
            raise FedprivError(f"There is no command {command}.", fix)
        sys.stdout.flush()  # now, so that a full disk fails the command
    except FedprivError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        print("Interrupted. What was finished is saved: see `fedpriv resume`.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 141
    except OSError as error:
        with contextlib.suppress(OSError):
            try:
                sys.stdout.flush()
            except OSError:
                sys.stdout.close()  # or Python would try again, and complain, as it exits
        what = f"use {error.filename}" if error.filename else "finish the output"
        return _fail(
            f"Cannot {what}: {error.strerror or error}. "
            "Check the permissions and free space, then try again."
        )
    except MemoryError:
        return _fail("There is not enough memory. Use fewer rows or steps, or a smaller model.")
    return 0


def _fail(message: str) -> int:
    from fedpriv.core.progress import notify

    notify(f"Error: {message}")
    return 1


def _usage() -> str:
    commands = "".join(f"  {name:12}{purpose}\n" for name, purpose in COMMANDS.items())
    return (
        "usage: fedpriv COMMAND ...\n\n"
        "Differentially private federated learning for tables, with the attacks that test it.\n\n"
        f"commands:\n{commands}{_EXAMPLES}"
    )
