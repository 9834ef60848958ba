"""Real SuperLink and SuperNode processes, in a network namespace that has loopback alone."""

import contextlib
import functools
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from support import REPOSITORY, fedpriv_command, loopback_only

_INSIDE = "FEDPRIV_TEST_ISOLATED"
PATIENCE = 600  # seconds; only a broken test waits that long


def isolated(test):
    """Run the test again by itself in new namespaces, and require that it leaves no process."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        if _INSIDE in os.environ:
            assert [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"]
            before = living()
            test(*args, **kwargs)
            left = [psutil.Process(pid).cmdline() for pid in living() - before]
            assert not left, left
            return
        name = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        again = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", name]
        again += ["--tb=short", "--basetemp", Path.cwd() / "inside"]
        outside = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST")}
        done = subprocess.run(
            loopback_only(again),
            cwd=REPOSITORY,
            env=outside | {_INSIDE: "1", "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE,
        )
        logs = [f"{log}:\n{log.read_text()[-1500:]}" for log in Path.cwd().rglob("log.txt")]
        assert "1 passed" in done.stdout, "\n".join([done.stdout, done.stderr, *logs])

    return run


def _is_up(interface):
    return psutil.net_if_stats()[interface].isup


def living():
    states = psutil.process_iter(["status"])
    return {process.pid for process in states if process.info["status"] != psutil.STATUS_ZOMBIE}


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def command(*arguments, fails=False):
    """The output of `fedpriv deploy ...` as a process of its own."""
    done = subprocess.run(fedpriv_command("deploy", *arguments), capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert done.returncode == fails and "Traceback" not in output, output
    return output


@contextlib.contextmanager
def background(words, log):
    """A process with no supervisor of ours: what it starts, it must end by itself."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, words)), stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait(PATIENCE)


def service(kit):
    return background([kit.folder / "start.sh"], kit.folder / "log.txt")


@contextlib.contextmanager
def server(kit):
    with service(kit) as process:
        until(lambda: process.poll() is not None or _listening(kit.config().listen.port))
        assert process.poll() is None
        yield process


@contextlib.contextmanager
def nodes(kits):
    with contextlib.ExitStack() as stack:
        started = {name: stack.enter_context(service(kit)) for name, kit in kits.items()}
        yield started
        for process in started.values():
            process.terminate()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(process):
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def signal_family(process, number):
    """As when a machine loses power, or freezes: nothing gets to say goodbye."""
    for member in family(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            member.send_signal(number)
