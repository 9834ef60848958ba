"""Answer the messages that a SuperNode has received, with the installed ClientApp alone."""

import io
import logging
import tomllib
import zipfile

from flwr.app import Context, Error, Message
from flwr.common.constant import SubStatus
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from fedpriv.app import client
from fedpriv.core.progress import notify
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.deploy.runtime import Runtime
from fedpriv.strategies.messages import REFUSED

_CLIENT_APP = "fedpriv.app.client:app"
_FILES_WITHOUT_CODE = {"README.md", "pyproject.toml", ".info/CONTENT"}
_LARGEST_DESCRIPTION = 2**16


def answer_task(runtime: Runtime, token: str, kit: RegionKit) -> None:
    with runtime.task(token) as connection:
        try:
            message, context, _, bundle = pull_task_input(connection)
            reply = answer(message, context, bundle.content, kit)
            push_message(connection, reply, context)
        except Exception:
            # Left unfinished, the task expires and the SuperNode sends an error in its place.
            logging.getLogger(__name__).exception("A message could not be fetched or answered")
            return
        push_task_output(connection, context, SubStatus.COMPLETED, "")
    kind = message.metadata.message_type[:40]
    notify(f"Refused {kind}: {reply.error.reason}" if reply.has_error() else f"Answered {kind}.")


def answer(message: Message, context: Context, bundle: bytes, kit: RegionKit) -> Message:
    if not _holds_no_code(bundle):
        refusal = "it runs only the fedpriv that its operator installed, and no other app"
        return Message(Error(REFUSED, refusal), reply_to=message)
    # The run config is the server's to write, so the app never sees it.
    own = Context(context.run_id, context.node_id, {"kit": str(kit.folder)}, context.state, {})
    try:
        return client.app(message, own)
    except ValueError:  # Flower's, for a type without a handler; the app keeps its own errors home
        return Message(Error(REFUSED, "it knows no such type of message"), reply_to=message)


def _holds_no_code(bundle: bytes) -> bool:
    """No bundle is ever unpacked. One that expects to be is told so, not served by another app."""
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
            if not set(archive.namelist()) <= _FILES_WITHOUT_CODE:
                return False
            with archive.open("pyproject.toml") as file:
                description = tomllib.loads(file.read(_LARGEST_DESCRIPTION).decode())
        return bool(description["tool"]["flwr"]["app"]["components"]["clientapp"] == _CLIENT_APP)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        return False
