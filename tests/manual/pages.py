"""The manual's pages, and what stands in their fenced blocks."""

import re
import shlex

from support import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))]
_NO_COMMANDS = ("python", "yaml", "toml", "text")


def fenced(page):
    """Each block's language and text."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(encoding="utf-8"), re.M | re.S)


def blocks(page, language=r"\w*"):
    return [text for kind, text in fenced(page) if re.fullmatch(language, kind)]


def lines_of(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


def commands(page):
    """The words of every line in a block that is not marked as code, data or output."""
    shell = [text for kind, text in fenced(page) if kind not in _NO_COMMANDS]
    return [words for block in shell for words in lines_of(block)]


def shown_output(page):
    """For each command that the page follows at once with what it prints, that text."""
    pattern = r"^```sh\n((?:(?!```).*\n)+)```\n\n```text\n((?:(?!```).*\n)+)```"
    pairs = re.findall(pattern, page.read_text(encoding="utf-8"), re.M)
    return {shlex.join(lines_of(block)[-1]): shown for block, shown in pairs}


def wording(text):
    """The text without its figures and its layout, which differ from one study to the next."""
    return " ".join(re.sub(r"-?\d(?:[\d,.]*\d)?", "#", text).split())


def assert_ended_as_shown(code, printed, shown):
    assert code == shown.startswith("Error:"), printed
    # Which differences stand out depends on the noise, so not every line can be asked for.
    lines = [wording(line.strip(" …")) for line in shown.splitlines() if line.strip(" …")]
    absent = [line for line in lines if line not in wording(printed)]
    assert len(absent) <= 2 / 3 * len(lines), (absent, printed)
