"""How a request reaches a node without a pause, and without the node asking all the time."""

import ast
import asyncio
import inspect
from types import SimpleNamespace

import pytest
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supernode import start_client_internal
from starlette.middleware import Middleware

from fedpriv.app import long_polling
from fedpriv.app.flower_internals import programs
from fedpriv.app.long_polling import NODE_LOOKS, SERVER_ANNOUNCES, SERVER_LOOKS, LongPolling


class SuperLink:
    """Answers every call with `status` and `body`, behind the middleware."""

    def __init__(self, status=200, body=b""):
        async def app(scope, receive, send):
            await asyncio.sleep(0)
            await send({"status": status})
            await send({"body": body})

        self.middleware = LongPolling(app)

    async def call(self, path):
        parts = []

        async def send(part):
            parts.append(part)

        await self.middleware({"path": path}, None, send)
        return parts[0]["status"], parts[1]["body"]


async def is_held(look):
    for _ in range(20):  # turns of the event loop, which no timer decides
        await asyncio.sleep(0)
    return not look.done()


def test_an_empty_answer_is_held_until_new_requests_are_complete(monkeypatch):
    monkeypatch.setattr(long_polling, "_HOLD_SECONDS", 600)

    async def two_rounds():
        link = SuperLink()
        for _ in range(2):
            look = asyncio.create_task(link.call(NODE_LOOKS))
            await link.call(SERVER_LOOKS)  # for the replies to earlier requests
            assert await is_held(look)
            await link.call(SERVER_ANNOUNCES)
            assert await is_held(look)
            overtaken = asyncio.create_task(link.call(NODE_LOOKS))
            await asyncio.sleep(0)  # it has looked, and is not held yet
            await link.call(SERVER_LOOKS)
            assert not await is_held(look) and not await is_held(overtaken)
            assert look.result() == (200, b"")

    asyncio.run(two_rounds())


@pytest.mark.parametrize(
    ("answer", "seconds"), [((200, b"a request"), 600), ((401, b""), 600), ((200, b""), 0)]
)
def test_a_request_or_an_error_is_never_held_and_nothing_for_ever(answer, seconds, monkeypatch):
    monkeypatch.setattr(long_polling, "_HOLD_SECONDS", seconds)

    async def look():
        task = asyncio.create_task(SuperLink(*answer).call(NODE_LOOKS))
        assert not await is_held(task) and task.result() == answer

    asyncio.run(look())


def test_the_routes_are_flowers():
    routes = {path for _, path in PROTOBUF_REQUEST_TYPES}
    assert {NODE_LOOKS, SERVER_ANNOUNCES, SERVER_LOOKS} <= routes


def test_a_supernode_rings_before_it_waits_for_the_reply(monkeypatch):
    events = []
    monkeypatch.setattr(programs, "time", SimpleNamespace(sleep=events.append))
    loop = {"_push_messages": lambda state: events.append(state)}
    programs.without_pauses(loop, ring=lambda: events.append("rang"))
    loop["_push_messages"](state="waited")
    loop["time"].sleep(3)
    assert events == ["rang", "waited", 0.03]


def test_flowers_loop_uses_of_time_only_what_stands_in_for_it():
    code = inspect.getsource(start_client_internal)
    assert "_push_messages(" in code
    uses = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Attribute)]
    assert {use.attr for use in uses if ast.unparse(use.value) == "time"} == {"sleep"}


@pytest.mark.parametrize(
    ("path", "guard"),
    [("/v1/fleet/get-run", "NodeAuth"), ("/v1/control/start-run", "ControlAuthentication")],
)
def test_no_call_goes_past_the_layer_that_guards_it(path, guard):
    passed = []

    def layer(app, name):
        async def call(*arguments):
            passed.append(name)
            await app(*arguments)

        return call

    async def app(*_):
        passed.append("app")

    for name, routes in programs._NOTHING_TO_DO_ON.items():
        app = programs.skipping(app, Middleware(layer, name), routes)
    asyncio.run(app({"path": path}, None, None))
    assert f"{guard}Middleware" in passed and passed[-1] == "app"
    assert len(passed) <= len(programs._NOTHING_TO_DO_ON) or "control" in path
