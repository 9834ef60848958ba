"""Lets a SuperLink keep a node's look for requests open until there is one."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

# The types of ASGI, the interface between a Python web server and its app.
Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
App = Callable[[Event, Receive, Send], Awaitable[None]]

NODE_LOOKS = "/v1/fleet/pull-messages"
SERVER_ANNOUNCES, SERVER_LOOKS = "/v1/runtime/push-messages", "/v1/runtime/pull-messages"
_HOLD_SECONDS = 3  # as long as a stock SuperNode sleeps, so that idle nodes cost no more


class LongPolling:
    """ASGI middleware that holds back the answer "nothing for you" until that may have changed.

    The node then looks again. A held answer is always empty, so none is lost with a node that dies
    meanwhile. Requests are complete when the server first looks for their replies. A node that
    came sooner would find parts missing, and wait a second for them.
    """

    def __init__(self, app: App) -> None:
        self._app = app
        self._announced = False
        self._news = asyncio.Event()

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        path = scope.get("path")
        if path == NODE_LOOKS:
            return await self._hold(scope, receive, send)
        if path == SERVER_ANNOUNCES:
            self._announced = True
        elif path == SERVER_LOOKS and self._announced:
            self._news.set()
            self._announced, self._news = False, asyncio.Event()
        return await self._app(scope, receive, send)

    async def _hold(self, scope: Event, receive: Receive, send: Send) -> None:
        news = self._news  # from before the look, so that nothing can slip in between
        answer: list[Event] = []

        async def keep(part: Event) -> None:
            answer.append(part)

        await self._app(scope, receive, keep)
        if answer[0]["status"] == 200 and not any(part.get("body") for part in answer):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), _HOLD_SECONDS)
        for part in answer:
            await send(part)
