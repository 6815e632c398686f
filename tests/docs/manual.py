"""The README and the pages under docs/, parsed. docs/development.md explains a block's tags."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Block:
    place: str
    line: int
    language: str
    tags: list[str]
    text: str

    def values(self, tag):
        return [word.partition("=")[2] for word in self.tags if word.startswith(f"{tag}=")]


class Page:
    def __init__(self, path):
        self.path = path
        self.name = str(path.relative_to(ROOT))
        self.tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text())

    def blocks(self):
        for token in self.tokens:
            if token.type in ("fence", "code_block"):
                language, *tags = shlex.split(token.info) or [""]
                line = token.map[0] + 1
                yield Block(f"{self.name}:{line}", line, language, tags, token.content)

    def spans(self, *kinds):
        children = (child for token in self.tokens for child in token.children or ())
        return [child for child in children if child.type in kinds]

    def code_spans(self):
        return [span.content for span in self.spans("code_inline")]

    def links(self):
        return [
            span.attrGet("href") or span.attrGet("src") for span in self.spans("link_open", "image")
        ]

    def anchors(self):
        """Those that GitHub gives the headings."""
        return {
            re.sub(r"[^\w\- ]", "", text.content.lower()).replace(" ", "-")
            for token, text in zip(self.tokens, self.tokens[1:], strict=False)
            if token.type == "heading_open"
        }


PAGES = [Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]]
