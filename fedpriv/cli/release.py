"""`fedpriv release`."""

from pathlib import Path

from fedpriv.cli.arguments import parser
from fedpriv.core.console import say
from fedpriv.core.errors import require_new

_ABOUT = """Write a folder that may be published: the model as ONNX, a page about it, and its
guarantee as an entry for the OpenDP deployment registry. All of it is public, or covered by ε.

The purpose, the controller and the sign-off come from RUN/about.yaml. A first release writes that
file for you to fill in. Building a release again spends no budget."""


def main(argv: list[str]) -> None:
    arguments = parser("release", _ABOUT, "  fedpriv release runs/first published")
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
