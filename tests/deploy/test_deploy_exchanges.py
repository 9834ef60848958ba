"""A study's question takes a greeting and its rounds, and still knows what the ledgers hold."""

import pytest
from deploy.federations import LoopbackFederation
from flwr.app import Error, Message

import fedpriv
from fedpriv.deploy.coordinator import session
from fedpriv.deploy.kits import roster
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.spends import tally_of
from fedpriv.runs.results import stored_ledgers
from fedpriv.store.run import SavedRun
from fedpriv.strategies.messages import HELLO


def test_a_table_takes_two_messages_and_notes_what_each_ledger_holds(tmp_path, monkeypatch):
    federation = LoopbackFederation.create(tmp_path, 4, Policy.proposed(4.0), rows=None)
    monkeypatch.setattr(session, "connect", federation.connect)
    roster.pin_all(federation.regions)
    study, sent = fedpriv.Study(federation.coordinator.folder), []

    def listen(message, answer):
        sent.append(message.metadata.message_type)
        return answer()

    def lose_the_reply(message, answer):
        reply = answer()
        if "model" not in message.content:
            return reply
        federation.absent.add("West")
        return Message(Error(1, ""), reply_to=message)

    federation.faults["East"] = listen
    study.table(["grade"], epsilon=1)
    assert sent == [HELLO, "train"]
    federation.faults["West"] = lose_the_reply
    study.table(["left"], epsilon=1)
    noted = stored_ledgers(SavedRun.open(federation.coordinator.folder / "study/questions/3"))
    held = {
        name: tally_of(kit.ledger().spends()).epsilon(kit.policy())
        for name, kit in federation.regions.items()
    }
    assert {name: own.epsilon for name, own in noted.regions.items()} == pytest.approx(held)
    assert held["East"] > held["West"] + 0.2  # the others were asked twice
