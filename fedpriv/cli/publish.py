"""`fedpriv explain`, `export` and `release`: the ways to hand a finished model to others."""

import json
from pathlib import Path

from fedpriv.cli.arguments import parser
from fedpriv.core.console import say
from fedpriv.core.errors import require_new

_EXPORT = """Write a run's model as ONNX, with its encoding, calibration and threshold inside.

It has one input of shape [N, 1] for each feature: float32 with NaN for missing, or a string, empty
for missing. A date counts days since 1970. A number that float32 would blur, such as 20240131, is
float64. The outputs are `prediction` and `probabilities`, with a _ added if the name is taken."""
_RELEASE = """Write a folder that may be published: the model as ONNX, a page about it, and its
guarantee as an entry for the OpenDP deployment registry. All of it is public, or covered by ε.

The purpose, the controller and the sign-off come from RUN/about.yaml. A first release writes that
file for you to fill in. Building a release again spends no budget."""


def explain(argv: list[str]) -> None:
    about = "Show which features drive a run's model, and how. It spends no budget."
    arguments = parser("explain", about, "  fedpriv explain runs/first")
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("--json", action="store_true", help="print every effect as JSON")
    given = arguments.parse_args(argv)
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(given.run)
    from fedpriv.runs.explain import explanation_of

    found = explanation_of(run)
    if given.json:
        return print(json.dumps(found.to_dict(), indent=2))
    from fedpriv.report import terminal
    from fedpriv.report.effects import section as effects
    from fedpriv.report.toolkit import page, style
    from fedpriv.runs.guarantees import marks

    terminal.print_table(effects.importance_table(found))
    say(f"\n{effects.introduction(found)}")
    covered = "The run's ε covers all of this, so it may be published with the model."
    say(" ".join(marks(run).values()) or covered)
    say(f"\nTable: {page.write_table(run.path, effects.effects_table(found))}")
    with style.styled():
        page.write_chart(run.path, effects.overview(found), ("png",))
    return say(f"Figure: {run.path / 'figures' / 'effects.png'}")


def export(argv: list[str]) -> None:
    arguments = parser("export", _EXPORT, "  fedpriv export runs/first model.onnx")
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("file", type=Path, metavar="FILE.onnx", help="a new file")
    given = arguments.parse_args(argv)
    from fedpriv.runs.export import export as write_model
    from fedpriv.runs.guarantees import marks
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(given.run)
    say(f"Wrote {write_model(run, given.file)}.")
    for caveat in marks(run).values():
        say(caveat)
    say("That does not make it fit to publish: `fedpriv release` checks the guarantee.")


def release(argv: list[str]) -> None:
    arguments = parser("release", _RELEASE, "  fedpriv release runs/first published")
    arguments.add_argument("run", type=Path, metavar="RUN")
    arguments.add_argument("out", type=Path, metavar="OUT", help="a new folder")
    arguments.add_argument("--about", type=Path, metavar="FILE", help="in place of RUN/about.yaml")
    given = arguments.parse_args(argv)
    require_new(given.out, "OUT")
    from fedpriv.store.run import SavedRun

    run = SavedRun.open(given.run)
    from fedpriv.report.release.folder import PAGE, write_release
    from fedpriv.report.toolkit import numbers
    from fedpriv.runs.release import about
    from fedpriv.runs.release.facts import facts_of

    path = given.about or run.path / about.FILE
    said = about.read(path) if given.about or path.exists() else about.About()
    write_release(given.out, facts := facts_of(run), said)
    epsilon, delta = numbers.epsilon(facts.privacy.epsilon), facts.privacy.delta
    say(f"Wrote {given.out}, with ε = {epsilon} at δ = {delta:g}.\nPage: {given.out / PAGE}")
    if said.lacking:
        about.write_template(path)
        say(
            f"The page is marked as a draft: it lacks {numbers.listing(said.lacking)}. "
            f"Fill in {path}, and build the release again into a new folder."
        )
