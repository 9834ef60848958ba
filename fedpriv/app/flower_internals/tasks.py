"""Messages into and out of a SuperLink or a SuperNode.

Flower sends a message as a tree of *objects*, such as its records and the chunks of its arrays. The
tree is announced first, and then each object travels in a call of its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from flwr.app import Context, Message, Metadata
from flwr.app.message import remove_content_from_message
from flwr.app.message.message import make_message as make_message
from flwr.common import constant, serde, serde_utils
from flwr.proto import message_pb2, node_pb2
from flwr.proto.runtime_pb2 import (
    GetNodesRequest,
    PullAppMessagesRequest,
    PullTaskInputRequest,
    PushAppMessagesRequest,
)
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_protobuf_utils import make_push_object_fn_protobuf
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents, push_objects
from flwr.supercore.runtime import RuntimeHttpClient

from fedpriv.app.flower_internals import act_as

NodeInfo = node_pb2.NodeInfo
EXPIRED = (constant.ErrorCode.MESSAGE_UNAVAILABLE, constant.ErrorCode.REPLY_MESSAGE_UNAVAILABLE)

_SUPERLINK = node_pb2.Node(node_id=constant.SUPERLINK_NODE_ID)


def inflate(root: str, objects: dict[str, bytes]) -> object:
    """Return what the objects of one upload add up to."""
    return inflate_object_from_contents(root, objects)


@dataclass(frozen=True)
class RuntimeTask:
    """One task of the Runtime API: a message for a ClientApp, or the whole run of a ServerApp."""

    client: RuntimeHttpClient
    run_id: int

    def answer(self, app: Callable[[Message, Context, bytes], Message]) -> tuple[Message, Message]:
        """Send what `app` makes of the message and its bundle. Return the message and the reply."""
        from flwr.supernode.runtime import run_clientapp

        message, context, _, bundle = run_clientapp.pull_task_input(self.client)
        reply = app(message, context, bundle.content)
        run_clientapp.push_message(self.client, reply, context)
        run_clientapp.push_task_output(self.client, context, constant.SubStatus.COMPLETED, "")
        return message, reply

    def become_sender(self) -> None:
        """Make this ServerApp's task the sender of the messages that this process creates."""
        task = self.client.PullTaskInput(PullTaskInputRequest())
        act_as(task.run.run_id, task.task_id, task.context.node_id)

    def online_nodes(self, names: Mapping[bytes, str]) -> list[node_pb2.NodeInfo]:
        """Return the nodes that are online and whose key is in `names`, each with that name."""
        return [
            node_pb2.NodeInfo(node_id=node.node_id, name=names[node.public_key])
            for node in self.client.GetNodes(GetNodesRequest()).nodes
            if node.public_key in names
        ]

    def push(self, messages: Sequence[Message]) -> list[str]:
        """Hand requests to the SuperLink. Return each one's id, or "" if it was not accepted."""
        announcement, objects = PushAppMessagesRequest(), {}
        with no_object_id_recompute():
            for message in messages:
                message.metadata.__dict__["_message_id"] = message.object_id
                head = serde.message_to_proto(remove_content_from_message(message))
                announcement.messages_list.append(head)
                announcement.message_object_trees.append(get_object_tree(message))
                objects.update(get_all_nested_objects(message))
            wanted = self.client.PushMessages(announcement)
            push_object = make_push_object_fn_protobuf(
                self.client.PushObject, _SUPERLINK, self.run_id, wanted.session_id
            )
            push_objects(objects, push_object, object_ids_to_push=set(wanted.objects_to_push))
        return list(wanted.message_ids)

    def new_uploads(self, requests: Sequence[str]) -> Iterator[tuple[Metadata, str, list[str]]]:
        """Yield each reply whose upload has begun: its metadata, root object and all objects."""
        pulled = self.client.PullMessages(PullAppMessagesRequest(message_ids=requests))
        for head, tree in zip(pulled.messages_list, pulled.message_object_trees, strict=True):
            objects = dict.fromkeys(each.object_id for each in iterate_object_tree(tree))
            yield serde_utils.metadata_from_proto(head.metadata), tree.object_id, list(objects)

    def pull_object(self, object_id: str) -> tuple[bool, bytes | None]:
        """Return whether the SuperLink knows of the object, and its content once it has arrived."""
        found = self.client.PullObject(
            message_pb2.PullObjectRequest(node=_SUPERLINK, run_id=self.run_id, object_id=object_id)
        )
        return found.object_found, found.object_content if found.object_available else None

    def close_upload(self, root: str) -> None:
        """Make the SuperLink free a reply's objects and refuse the rest, which frees the node."""
        self.client.ConfirmMessageReceived(
            message_pb2.ConfirmMessageReceivedRequest(
                node=_SUPERLINK, run_id=self.run_id, message_object_id=root
            )
        )
