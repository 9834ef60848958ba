"""`python doomed.py STEP ROUND WORDS...`: a fedpriv command that dies at one step of one round.

A node also appends a fingerprint of each update that it hands over to released.txt in its kit.
"""

import contextlib
import hashlib
import importlib
import os
import signal
import sys
import time
from pathlib import Path

import psutil

from fedpriv.cli.main import main
from fedpriv.deploy.node import supernode
from fedpriv.queries import updates
from fedpriv.store.run import SavedRun
from fedpriv.strategies.messages import Request
from fedpriv.strategies.transport import Transport

# After fedpriv, which sets the switches that Flower reads when it is imported.
run_clientapp = importlib.import_module("flwr.supernode.runtime.run_clientapp")
step, fatal_round, *words = sys.argv[1:]
current_round = None


def die_if(now):
    if (now, str(current_round)) != (step, fatal_round):
        return
    if now == "sent":
        time.sleep(3)  # the SuperNode passes the reply on
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    os.kill(os.getpid(), signal.SIGKILL)


def around(owner, name, before=lambda *_: None, after=lambda: None):
    original = getattr(owner, name)

    def wrapped(*args, **kwargs):
        before(*args)
        result = original(*args, **kwargs)
        after()
        return result

    setattr(owner, name, wrapped)


def note_round(content):
    global current_round
    current_round = Request.read(content).round if "request" in content else None


def received(message, *_):
    note_round(message.content)
    die_if("received")


def handing_over(_, reply, __):
    die_if("stored")
    for key in {"update", "masked"} & set(reply.content if reply.has_content() else ()):
        fingerprint = hashlib.sha256(reply.content[key]["flat"].data).hexdigest()
        with Path(words[2], "released.txt").open("a") as released:
            print(fingerprint, file=released)


around(supernode, "answer", received)
around(updates, "local_updates", lambda *_: die_if("charged"), lambda: die_if("computed"))
around(run_clientapp, "push_message", handing_over, lambda: die_if("sent"))
around(Transport, "address", lambda _, __, contents: list(map(note_round, contents.values())))
around(SavedRun, "save_round", lambda *_: die_if("gathered"))
sys.exit(main(words))
