"""`fedpriv export`."""

from pathlib import Path

from fedpriv.cli.arguments import parser
from fedpriv.core.console import say

_ABOUT = """Write a run's model as ONNX, with its encoding, calibration and threshold inside.

It has one input of shape [N, 1] for each feature: float32 with NaN for missing, or a string, empty
for missing. A date counts days since 1970. A number that float32 would blur, such as 20240131, is
float64. The outputs are `prediction` and `probabilities`, with a _ added if the name is taken."""


def main(argv: list[str]) -> None:
    arguments = parser("export", _ABOUT, "  fedpriv export runs/first model.onnx")
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("file", type=Path, metavar="FILE.onnx", help="a new file")
    given = arguments.parse_args(argv)
    from fedpriv.runs.export import export
    from fedpriv.runs.marks import marks
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(given.run)
    say(f"Wrote {export(run, given.file)}.")
    for caveat in marks(run).values():
        say(caveat)
    say("That does not make it fit to publish: `fedpriv release` checks the guarantee.")
