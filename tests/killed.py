"""Commands in a child process, which may be killed just before or after one of its steps."""

import importlib
import multiprocessing
import os
import re
import signal
import sys
from typing import NamedTuple

from fedpriv.cli.main import main

# Children are forked from a process that has loaded these, which saves seconds for each.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["fedpriv.runs.lifecycle", "fedpriv.app.client", "fedpriv.report.run.page", "dp_accounting"]
)


class Stage(NamedTuple):
    """The `nth` call of a function whose first argument, as text, matches `about`."""

    when: str  # "before" or "after"
    about: str = ""
    nth: int = 1
    function: str = "fedpriv.core.files:write_atomically"


def killed_at(stage, *words):
    """Run a command, and require that SIGKILL ended it at `stage`."""
    child = _CONTEXT.Process(target=_run_until, args=(stage, words, dict(os.environ)))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL, f"{words[0]} never came to {stage}"


def _run_until(stage, words, environment):
    os.environ.update(environment)
    os.fsync = lambda descriptor: None  # only a power cut would tell
    module, _, path = stage.function.partition(":")
    *holder, name = path.split(".")
    owner = importlib.import_module(module)
    owner = getattr(owner, holder[0]) if holder else owner
    original, calls = getattr(owner, name), 0

    def doomed(*args, **kwargs):
        nonlocal calls
        matches = not stage.about or bool(re.search(stage.about, str(args[0])))
        calls += matches
        fatal = matches and calls == stage.nth
        if fatal and stage.when == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        result = original(*args, **kwargs)
        if fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, doomed)
    sys.exit(main(list(words)))
