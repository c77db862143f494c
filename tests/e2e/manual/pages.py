"""Finds the commands that the manual shows."""

import re
import subprocess
import textwrap
from dataclasses import dataclass

from harness.namespace import CHECKOUT

SHELLS = {"sh", "bash", "shell"}
FENCE = re.compile(r"^ *```(\S*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Command:
    place: str
    text: str


def pages():
    return sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")])


def blocks(page):
    """The language, the first line's number and the lines of each code block."""
    text = page.read_text()
    for block in FENCE.finditer(text):
        yield (
            block[1],
            text.count("\n", 0, block.start(2)) + 1,
            textwrap.dedent(block[2]).splitlines(),
        )


def _is_whole(text):
    parsed = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True)
    return not parsed.stderr and not text.endswith("\\")


def commands(page):
    """Of the shell blocks, and those after "$ " in console blocks, each with its further lines."""
    for language, first, lines in blocks(page):
        text = ""
        for number, line in enumerate(lines, first):
            if text:
                text += f"\n{line}"
            elif language in SHELLS or (language == "console" and line.startswith("$ ")):
                text = "" if line.startswith("#") else line.removeprefix("$ ").strip()
                place = f"{page.relative_to(CHECKOUT)}:{number}"
            if text and _is_whole(text):
                yield Command(place, text)
                text = ""
        assert not text, f"{place}: this is not a whole shell command: {text}"


def mentions(page):
    """Every line of its code blocks, and every piece of code in its text."""
    text = page.read_text().replace("\\\n", " ")
    for block in FENCE.finditer(text):
        yield from block[2].splitlines()
    for code in re.findall(r"`([^`]+)`", FENCE.sub("", text)):
        yield code.replace("\n", " ")


def links(page):
    """The file and the anchor, which may be empty, of each link within the checkout."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = target.partition("#")
        yield (page.parent / path if path else page), anchor


def anchors(page):
    """Those of its headings, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
