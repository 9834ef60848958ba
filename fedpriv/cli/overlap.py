"""Train in a child process, while this one loads the libraries that the rest of a run needs.

In a short run they take longer than the training, and Python loads them on one core alone.
"""

import contextlib
import importlib
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from pathlib import Path

from fedpriv.core import kernels
from fedpriv.core.errors import RunStopped
from fedpriv.core.settings.run import Settings
from fedpriv.models.hardware import use_threads, uses_gpu
from fedpriv.store.run import SavedRun


def start_run(settings: Settings) -> SavedRun:
    """Return a new run, which is trained already if that saves time."""
    if not _pays(settings):
        return _create(settings)
    use_threads(settings.threads)  # or each BLAS would spin up threads on the other's core
    # Calibrating leaves accountants in this process's cache, which the results need again.
    calibrated = _create(settings) if settings.mechanism.epsilon else None

    def train() -> Path:
        from fedpriv.app import engines

        engines.train(run := calibrated or _create(settings))
        return run.path

    modules = ["fedpriv.runs.lifecycle", "fedpriv.runs.bounds", "fedpriv.report.run.page"]
    modules += ["torch"] if settings.attacks else []
    return SavedRun.open(beside(train, modules))


def _create(settings: Settings) -> SavedRun:
    from fedpriv.runs.create import create_run

    return create_run(settings)


def _pays(settings: Settings) -> bool:
    """Not where training needs torch, which both processes would then load."""
    opacus = settings.trainer == "opacus" and settings.mechanism.name != "distributed"
    if settings.model.name == "module" or (opacus and settings.model.name == "dense"):
        return False
    if settings.engine != "local" or not kernels.available or len(os.sched_getaffinity(0)) < 2:
        return False
    # Looking for a GPU may load torch. And a caller that captures notices would miss the child's.
    return not uses_gpu(settings) and "torch" not in sys.modules and sys.stderr is sys.__stderr__


def beside(work: Callable[[], Path], modules: Iterable[str]) -> Path:
    """Return or raise what `work` does in a child, and import `modules` until then."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, sender))
    with receiver:
        child.start()
        try:
            sender.close()
            for name in modules:
                with contextlib.suppress(Exception):  # it fails again where it is needed
                    _ = receiver.poll() or importlib.import_module(name)
            outcome: Path | BaseException = receiver.recv()
        except EOFError:
            outcome = RunStopped(
                "The training was killed, perhaps for lack of memory.",
                "Finished rounds are saved: continue with `fedpriv resume`.",
            )
        except BaseException:
            child.terminate()
            raise
        finally:
            child.join()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _serve(work: Callable[[], Path], sender: Connection) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    # Ctrl-C reaches both processes. The parent passes it on, so that it arrives here once.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        sender.send(work())
    except BaseException as error:
        error.add_note(traceback.format_exc())
        sender.send(error)
