"""The compiler's op table. As a program, rewrites the list in docs/ops.md from it."""

import functools
import json
import subprocess
import textwrap

from harness import BUILD, ROOT

MANUAL = ROOT / "docs/ops.md"
LIST_MARK = "<!-- `make op-manual` writes the rest of this page. -->\n"


@functools.cache
def rows():
    listed = json.loads(subprocess.check_output([BUILD / "tests/torch/list_ops"]))
    return {row["target"]: row for row in listed}


def _paragraph(targets):
    overloads = {}
    for target in sorted(targets, key=lambda t: t.removeprefix("aten.").lstrip("_").lower()):
        is_function = target.count(".") == 1
        name, overload = (target, "default") if is_function else target.rsplit(".", 1)
        overloads.setdefault(name.removeprefix("aten."), []).append(overload)
    words = [
        f"`{name}`" if each == ["default"] else f"`{name}.{{{','.join(each)}}}`"
        for name, each in overloads.items()
    ]
    return textwrap.fill(", ".join(words), 100, break_long_words=False, break_on_hyphens=False)


def manual():
    groups = {}
    for target, row in rows().items():
        if not row["twin"]:
            python = "Python functions" if target.count(".") == 1 else "Generated ops"
            host = "Generated, but for some cases" if row["defined"] else f"Host: {row['host']}"
            groups.setdefault(host if row["host"] else python, []).append(target)
    sections = [f"\n### {title}\n\n{_paragraph(groups[title])}\n" for title in sorted(groups)]
    return MANUAL.read_text().partition(LIST_MARK)[0] + LIST_MARK + "".join(sections)


if __name__ == "__main__":
    MANUAL.write_text(manual())
