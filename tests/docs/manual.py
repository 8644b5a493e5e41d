"""The pages of the manual, and a reader who types what one of them shows."""

import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
PORTS = r"\b(6174|6175|9292|9293)\b"
DECIMAL = r"\d+\.\d+"
TOLERANCE = 0.03  # Another kind of processor trains a slightly different model.


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


class Snippet(NamedTuple):
    code: str
    shown: str  # The `text` block right below it, which is what it prints.


def snippets(page):
    """Every block of code, fenced or indented. Only `text` and `json` are not code."""
    parsed = tokens(page)
    return [
        Snippet(token.content, below.content if below and below.info == "text" else "")
        for token, below in zip(parsed, [*parsed[1:], None])
        if token.type in ("fence", "code_block") and token.info not in ("text", "json")
    ]


def is_shown(shown, output):
    """Whether the output is that text. `...` stands for anything, and decimals may be a little off."""
    pattern = re.sub(DECIMAL.replace(r"\.", r"\\\."), lambda _: f"({DECIMAL})", re.escape(shown.strip()))
    pattern = re.sub(r"(\\\n)?(\\\.){3}(\\\n)?", ".*?", pattern)
    found = re.fullmatch(pattern, output.strip(), re.DOTALL)
    return bool(found) and all(
        abs(float(printed) - float(promised)) <= TOLERANCE
        for printed, promised in zip(found.groups(), re.findall(DECIMAL, shown), strict=True)
    )


class Reader:
    """Works in an empty folder that has the examples. A snippet is picked by some text that only it holds."""

    def __init__(self, page, processes):
        self.unread = snippets(page)
        self.processes = processes
        self.names = {}  # Of Python, kept from one snippet to the next.
        self._ports = {}
        (processes.folder / "examples").symlink_to(ROOT / "examples")

    def port(self, shown):
        """The free port that stands in for one of the manual's."""
        if shown not in self._ports:
            self._ports[shown] = str(self.processes.port())
        return self._ports[shown]

    def take(self, text):
        found = [snippet for snippet in self.unread if text in snippet.code]
        assert len(found) == 1, f"{len(found)} snippets hold {text!r}"
        self.unread.remove(found[0])
        return found[0]._replace(code=re.sub(PORTS, lambda match: self.port(match[0]), found[0].code))

    def start(self, commands):
        return self.processes.start(["bash", "-euo", "pipefail", "-c", commands], env={"no_proxy": "*"}, aliases=False)

    def run(self, commands, status=0):
        process = self.start(commands)
        assert process.wait() == status, process.output
        return process.output

    def shell(self, text, status=0):
        """Runs a snippet, holds its output against what the page shows, and returns it."""
        snippet = self.take(text)
        output = self.run(snippet.code, status)
        assert not snippet.shown or is_shown(snippet.shown, output), f"the page shows\n{snippet.shown}not\n{output}"
        return output

    def serve(self, text):
        server = self.start(self.take(text).code)
        server.wait_for("serving '")
        return server

    def python(self, text, **given):
        """Runs a snippet in this process, with the names that the page takes for granted. Returns all names."""
        self.names.update(given)
        exec(self.take(text).code, self.names)
        return self.names
