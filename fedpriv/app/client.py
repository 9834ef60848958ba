"""The ClientApp, the same under every engine."""

import logging
from collections.abc import Callable

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedpriv.strategies.aggregation import ckks
from fedpriv.strategies.aggregation.secure import client
from fedpriv.strategies.aggregation.secure.steps import KEYS_ACTION
from fedpriv.strategies.messages import (
    FAILED,
    REFUSED,
    BadMessage,
    Refusal,
    TrainRequest,
    read_vector,
    update_record,
)
from fedpriv.strategies.region import open_region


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


app = ClientApp(mods=[_keep_errors_home])


@app.train()
def train(message: Message, context: Context) -> Message:
    content, request = message.content, TrainRequest.read(message.content)
    region = open_region(context, request)
    if request.aggregation == "secure":
        reply = client.answer(region, request, content)
    elif request.aggregation == "ckks":
        reply = ckks.answer(region, request, content)
    else:
        update = region.release(request, read_vector(content, "model", request.architecture.size))
        reply = RecordDict({"update": update_record(update, request.plan.share)})
    return Message(reply, reply_to=message)


@app.query(KEYS_ACTION)
def exchange_keys(message: Message, context: Context) -> Message:
    """The steps of secure aggregation that train nothing."""
    request = TrainRequest.read(message.content)
    reply = client.answer(open_region(context, request), request, message.content)
    return Message(reply, reply_to=message)


@app.query("hello")
def hello(message: Message, context: Context) -> Message:
    """A deployed node says which region it is."""
    from fedpriv.deploy.node.region import introduce

    return Message(introduce(message.content, context), reply_to=message)


@app.query("evaluate")
def evaluate(message: Message, context: Context) -> Message:
    """A deployed node scores a model on its own test rows."""
    from fedpriv.deploy.node import region as node

    return Message(node.evaluate(message.content, context), reply_to=message)
