"""All that needs a name which Flower does not make public. This is why its version is pinned.

This module has what a run in one process needs, and loads nothing beyond `import flwr`. The others
are for a deployment: `programs` runs Flower's SuperLink and SuperNode, `endpoint` talks to them,
and `tasks` moves messages through them.
"""

import uuid

from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity


def act_as(run_id: int, task_id: int, node_id: int) -> None:
    """Set the sender of this process's messages. Every new Message reads it."""
    TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = run_id, task_id, node_id


def assign_id(message: Message) -> str:
    """Give `message` an id, as a SuperLink would, and return it."""
    message.metadata.__dict__["_message_id"] = uuid.uuid4().hex
    return message.metadata.message_id


def flower_command() -> None:
    from flwr.cli.app import app

    app(prog_name="flwr")
