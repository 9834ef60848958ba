"""Every command of the deployment page, with three regions on one machine."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
from deploy.federations import SCHEMA, staff
from deploy.processes import command, isolated, server, service, until
from manual.pages import DOCS, commands

from fedpriv.app.processes import free_port
from fedpriv.deploy.kits.kit import CoordinatorKit, RegionKit

REGIONS = ("North", "South", "West")


def for_each_region(words):
    """The page shows North's part, and South's where it takes North's key."""
    if "key" in words and "south" in words:
        return [words, ["west" if word == "south" else word for word in words]]
    if "key" in words or not any("north" in word for word in words):
        return [words]

    def swapped(word, name):
        if word.startswith(f"{name.lower()}/mask"):
            return "north/mask.pub"
        return word.replace("north", name.lower()).replace("North", name)

    return [[swapped(word, name) for word in words] for name in REGIONS]


@pytest.mark.drill
@isolated
def test_the_deployment_page_from_start_to_end(tmp_path, monkeypatch):
    Path("schema.yaml").write_text(SCHEMA)
    for name in REGIONS:
        staff(name).to_csv(f"{name.lower()}.csv", index=False)
    said = {}
    with contextlib.ExitStack() as running:
        for line in commands(DOCS / "deployment.md"):
            for program, *words in for_each_region(line):
                if program.endswith("/start.sh"):
                    folder = Path(program).parent
                    if folder.name == "coordinator":
                        running.enter_context(server(CoordinatorKit.open(folder)))
                    else:
                        running.enter_context(service(RegionKit.open(folder)))
                    continue
                assert [program, words.pop(0)] == ["fedpriv", "deploy"]
                step = words[0]
                if step == "init":
                    words[words.index("--server") + 1] = f"localhost:{free_port()}"
                elif step in ("demo", "submit") and "--resume" not in words:
                    words.append("train.rounds=2")
                elif step == "join":
                    shutil.move(f"kits/regions/{words[1]}", words[1])
                elif step == "status":
                    until(lambda words=words: command(*words).count(" connected") == len(REGIONS))
                elif step == "move":
                    running.close()
                elif step == "restore":  # on another machine
                    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
                elif step == "attack":
                    shutil.rmtree(words[2], ignore_errors=True)
                    shutil.copytree("runs/first", words[2])
                    words.append("attacks=[loss]")
                said[step] = command(*words)
    assert 0.9 < json.loads(Path("runs/first/summary.json").read_text())["privacy"]["epsilon"] <= 1
    assert "dp_sgd training" in said["ledger"] and "Revoked West" in said["revoke"]
    assert "loss" in json.loads(Path("copy-of-first/summary.json").read_text())["attacks"]
    assert len({Path(name.lower(), "private/ckks.key").read_bytes() for name in REGIONS}) == 1
