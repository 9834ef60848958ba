"""How long a SuperNode pauses between two looks, on a clock of the test's own."""

import ast
import inspect
from types import SimpleNamespace

from flwr.supernode import start_client_internal

from fedpriv.app import flower_internals


def test_a_node_looks_soon_after_a_reply_and_as_flower_does_when_idle(monkeypatch):
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append)
    monkeypatch.setattr(flower_internals, "time", clock)
    loop = {"_push_messages": lambda seconds: pauses.append(seconds)}
    flower_internals.poll_sooner(loop)
    loop["time"].sleep(3)
    loop["_push_messages"](seconds=100)  # a long upload
    for _ in range(20):
        loop["time"].sleep(3)
    before, _, *after = pauses
    assert (before, after[0], after[-1]) == (3, 0.3, 3) and after == sorted(after)


def test_flowers_loop_uses_of_time_only_what_stands_in_for_it():
    code = inspect.getsource(start_client_internal)
    assert "_push_messages(" in code
    uses = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Attribute)]
    assert {use.attr for use in uses if ast.unparse(use.value) == "time"} == {"sleep"}
