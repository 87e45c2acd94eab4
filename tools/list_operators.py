"""Writes the list at the end of docs/operators.md from the importer's own table."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from pathlib import Path

from lowbeam import _native

PAGE = Path(__file__).resolve().parent.parent / "docs/operators.md"
MARKER = "<!-- tools/list_operators.py writes what follows. -->\n"


def page() -> str:
    """The current page, with its list of operators regenerated."""
    overloads: dict[str, list[str]] = defaultdict(list)
    python = []
    for target in _native.operator_schemas():
        namespace, name, *overload = target.split(".")
        if namespace == "aten":
            overloads[name] += overload
        else:
            python.append(f"`{target}`")
    aten = [
        f"`{name}`" if names == ["default"] else f"`{name}.{{{','.join(names)}}}`" for name, names in overloads.items()
    ]
    paragraphs = [textwrap.fill(", ".join(items), 120, break_long_words=False) for items in (aten, python)]
    head = PAGE.read_text().partition(MARKER)[0]
    return f"{head}{MARKER}\n## ATen\n\n{paragraphs[0]}\n\n## Others\n\n{paragraphs[1]}\n"


if __name__ == "__main__":
    PAGE.write_text(page())
