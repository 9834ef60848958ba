"""Flower's SuperLink and SuperNode, each run as its own command runs it, but without the pauses.

A SuperNode sleeps for 3 s between two looks for a request, and its app has to poll it in turn. Here
the SuperLink holds a look until there is a request, and the SuperNode then rings its app.
"""

import gc
import logging
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

BELL = "bell"  # a named pipe in the SuperNode's working folder
_PAUSES_SHORTER_BY = 100


def python_command(program: Callable[[], object]) -> list[str]:
    """Return the command that runs one of this module's programs. Its options follow."""
    return [sys.executable, "-c", f"import {__name__} as flower; flower.{program.__name__}()"]


def flower_superlink() -> None:
    from flwr.superlink import cli, main
    from starlette.middleware import Middleware

    from fedpriv.app.long_polling import LongPolling

    flowers_own = main._get_middleware()
    vars(main)["_get_middleware"] = lambda: [Middleware(LongPolling), *flowers_own]
    # Each node's held look is an open file, and the usual soft limit is 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.freeze()  # what the imports have made need not be searched for garbage again
    cli.flower_superlink()


def flower_supernode() -> NoReturn:
    """Run Flower's `flower-supernode`, and end the process when its main loop ends.

    After a broken TLS handshake the loop returns, while a thread of its web server keeps the
    process alive. It would then look healthy for ever and fetch nothing.
    """
    try:
        from flwr.supernode import cli, start_client_internal

        bell = os.open(BELL, os.O_WRONLY)
        without_pauses(vars(start_client_internal), ring=lambda: os.write(bell, b"!"))
        logging.disable(logging.INFO)  # its web server would greet the node's log
        gc.freeze()
        cli.flower_supernode()
    except Exception:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)


def without_pauses(loop: dict[str, Any], ring: Callable[[], object]) -> None:
    """Make the SuperNode's `loop` ring once it has a whole request, and hardly pause.

    It calls `_push_messages` at that moment, to wait for the reply and send it. Its looks for a
    request stay seconds apart all the same, as the SuperLink holds each one.
    """
    wait_for_reply = loop["_push_messages"]

    def ring_and_wait(**arguments: Any) -> None:
        ring()
        wait_for_reply(**arguments)

    def sleep(seconds: float) -> None:
        time.sleep(seconds / _PAUSES_SHORTER_BY)

    loop.update(_push_messages=ring_and_wait, time=SimpleNamespace(sleep=sleep))
