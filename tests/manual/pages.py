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
