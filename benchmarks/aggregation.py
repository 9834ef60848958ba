"""What hiding the updates costs: bytes and seconds a round, for 7, 70 and 200 regions."""

import tempfile
from functools import partial

from benchmarks.harness import Cost, interleaved, print_ratios, timed
from fedpriv.app import engines
from fedpriv.cli.config import settings_from
from fedpriv.runs.create import create_run

COMMON = ("mechanism=none", "trainer=fused", "attacks=[]")
CASES = {
    "7 regions, 8 rounds": (("train.rounds=8",), 3),
    "70 regions, 2 rounds": (("dataset=adult", "dataset.regions=70", "train.rounds=2"), 1),
    "200 regions, 3 rounds": (("dataset=adult", "dataset.regions=200", "train.rounds=3"), 1),
}
SECURE_UP_TO = 70  # regions; its cost grows with their cube


def round_cost(words: tuple[str, ...], traffic: dict[str, str], aggregation: str) -> Cost:
    """Of the server and all regions together, in this process."""
    with tempfile.TemporaryDirectory() as folder:
        settings = settings_from([*COMMON, *words, f"aggregation={aggregation}", f"out={folder}"])
        run = create_run(settings)
        cost, rounds = timed(partial(engines.train, run)), run.rounds()[1:]
    messages = sum(len(saved.weights) for saved in rounds)
    down = sum(saved.bytes_to_regions for saved in rounds) / messages
    up = sum(saved.bytes_from_regions for saved in rounds) / messages
    traffic[aggregation] = f"{run.recipe.architecture.size:,} | {down / 1000:.1f} | {up / 1000:.1f}"
    return Cost(cost.cpu / len(rounds), cost.wall / len(rounds))


def main() -> None:
    round_cost(("train.rounds=1",), {}, "plain")  # imports, so that no contender pays for them
    for title, (words, repeats) in CASES.items():
        traffic: dict[str, str] = {}
        few = int(title.split()[0]) <= SECURE_UP_TO
        names = ("plain", "secure", "pinned", "ckks") if few else ("plain", "pinned")
        contenders = {name: partial(round_cost, words, traffic, name) for name in names}
        print_ratios(f"A round of aggregation: {title}", interleaved(contenders, repeats))
        print("\n| | Parameters | kB to a region | kB from a region |\n|---|---|---|---|")
        for name, cells in traffic.items():
            print(f"| {name} | {cells} |")


if __name__ == "__main__":
    main()
