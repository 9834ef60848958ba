"""The ClientApp: the same for every engine, for deployed nodes and for users' own apps."""

import logging
from collections.abc import Callable

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedpriv.app.simulated import SimulatedRegion
from fedpriv.strategies.aggregation.kinds import AGGREGATORS
from fedpriv.strategies.messages import (
    FAILED,
    HELLO,
    KEY_EXCHANGE,
    REFUSED,
    BadMessage,
    Greeting,
    Refusal,
    Request,
)
from fedpriv.strategies.region import Region


def _keep_errors_home(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    """An exception's text may quote a record, so only the node's own log gets it."""
    try:
        return handle(message, context)
    except Refusal as refusal:
        return Message(Error(REFUSED, str(refusal)), reply_to=message)
    except BadMessage as error:
        return Message(Error(REFUSED, f"the server sent {error}"), reply_to=message)
    except Exception:
        logging.getLogger(__name__).exception("The region could not answer a request")
        return Message(Error(FAILED, "The region's own log says why."), reply_to=message)


def build_app(
    open_region: Callable[[Context, Request], Region],
    greet: Callable[[Context], Greeting] | None = None,
) -> ClientApp:
    """Return the ClientApp for one kind of region. The node picks the kind: no message can."""
    built = ClientApp(mods=[_keep_errors_home])

    def answer(message: Message, context: Context) -> Message:
        request = Request.read(message.content)
        masks = request.aggregation in ("secure", "pinned")
        if message.metadata.message_type == KEY_EXCHANGE and not masks:
            raise BadMessage("steps of secure aggregation in a run without it")
        region, aggregator = open_region(context, request), AGGREGATORS[request.aggregation]
        return Message(aggregator.answer(region, request, message.content), reply_to=message)

    built.train()(answer)
    built.query(KEY_EXCHANGE.removeprefix("query."))(answer)
    if greet:

        @built.query(HELLO.removeprefix("query."))
        def hello(message: Message, context: Context) -> Message:
            return Message(greet(context).content(), reply_to=message)

    return built


app = build_app(SimulatedRegion.open)
