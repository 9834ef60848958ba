"""Flower's SuperLink and SuperNode, each run as its own command runs it, but made quicker.

A SuperNode sleeps for 3 s between two looks for a request, and its app has to poll it in turn. Here
the SuperLink holds a look until there is a request, and the SuperNode then rings its app.

A round takes some 25 calls to the SuperLink for each node, so the cost of one call matters too.
"""

import gc
import importlib
import logging
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

from fedpriv.app.long_polling import App, Event, LongPolling, Receive, Send

_FLEET, _RUNTIME = "/v1/fleet/", "/v1/runtime/"
# These layers of the SuperLink only pass such calls on, yet each adds a twentieth to their time.
_NOTHING_TO_DO_ON = {
    "ControlSensitiveResponseMiddleware": (_FLEET, _RUNTIME),
    "ControlAuthenticationMiddleware": (_FLEET, _RUNTIME),
    "ControlLicenseMiddleware": (_FLEET, _RUNTIME),
    "ControlEventLogMiddleware": (_FLEET, _RUNTIME),
    "FleetEventLogMiddleware": (_RUNTIME,),
    "NodeAuthMiddleware": (_RUNTIME,),
}
_FASTAPI = ("fastapi.routing", "fastapi.dependencies.utils")
BELL = "bell"  # a named pipe in the SuperNode's working folder
_PAUSES_SHORTER_BY = 100


def python_command(program: Callable[[], object]) -> list[str]:
    """Return the command that runs one of this module's programs. Its options follow."""
    return [sys.executable, "-c", f"import {__name__} as flower; flower.{program.__name__}()"]


def flower_superlink() -> None:
    from flwr.superlink import cli, main
    from starlette.middleware import Middleware

    layers = [Middleware(LongPolling)]
    for layer in main._get_middleware():
        skipped = _NOTHING_TO_DO_ON.get(getattr(layer.cls, "__name__", ""), ())
        layers.append(Middleware(skipping, layer=layer, routes=skipped))
    vars(main)["_get_middleware"] = lambda: layers
    _serve_in_one_thread(*_FASTAPI, "flwr.superlink.routers.fleet.node_auth")
    # Each node's held look is an open file, and the usual soft limit is 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.freeze()  # what the imports have made need not be searched for garbage again
    cli.flower_superlink()


def skipping(app: App, layer: Any, routes: tuple[str, ...]) -> App:
    """Return `app` behind a layer of middleware, which calls to some routes go past."""
    behind_layer = layer.cls(app, *layer.args, **layer.kwargs)

    async def call(scope: Event, receive: Receive, send: Send) -> None:
        chosen = app if scope.get("path", "").startswith(routes) else behind_layer
        await chosen(scope, receive, send)

    return call


def _serve_in_one_thread(*modules: str) -> None:
    """Make these modules run a call's steps at once. Flower's only touch memory, and never wait.

    They would hand each step to a thread and back, which takes a third of a call's time.
    """

    async def run_here(step: Callable[..., object], /, *given: object, **named: object) -> object:
        return step(*given, **named)

    for module in modules:
        vars(importlib.import_module(module))["run_in_threadpool"] = run_here


def flower_supernode() -> NoReturn:
    """Run Flower's `flower-supernode`, and end the process when its main loop ends.

    After a broken TLS handshake the loop returns, while a thread of its web server keeps the
    process alive. It would then look healthy for ever and fetch nothing.
    """
    try:
        from flwr.supernode import cli, start_client_internal

        bell = os.open(BELL, os.O_WRONLY)
        without_pauses(vars(start_client_internal), ring=lambda: os.write(bell, b"!"))
        _serve_in_one_thread(*_FASTAPI)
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
