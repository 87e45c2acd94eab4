"""The README and docs/: their snippets run, their signatures are the real ones, and their links lead somewhere."""

import functools
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import lowbeam
import pytest
import torch
from support import ROOT, gpu, manual_props

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"^(?P<excuse> *<!-- not run: \S.* -->\n)?(?P<indent> *)```(?P<language>.*)\n(?P<code>[\s\S]*?)^ *```$", re.M
)
SIGNATURE = re.compile(r"^lowbeam\.([\w.]+)(\(.*(?:\n .*)*\)) -> .+\n", re.M)


class Snippet(NamedTuple):
    language: str
    code: str
    line: int


def snippets_of(page):
    text, found = page.read_text(), []
    for block in BLOCK.finditer(text):
        language, line = block["language"], text.count("\n", 0, block.start("code")) + 1
        assert language not in ("", "py", "bash", "shell", "console"), f"{page}:{line}: say python, sh or text"
        if language in ("python", "sh") and not block["excuse"]:
            found.append(Snippet(language, re.sub(f"(?m)^{block['indent']}", "", block["code"]), line))
    return found


def check_signature(name, parameters):
    def described(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    real = functools.reduce(getattr, name.split("."), lowbeam)
    assert described(eval(f"lambda {' '.join(parameters[1:-1].split())}: None")) == described(real), name


def run(page, snippet, namespace):
    if snippet.language == "sh":
        done = subprocess.run(["bash", "-exo", "pipefail", "-c", snippet.code], capture_output=True, text=True)
        assert done.returncode == 0, f"{page}:{snippet.line}\n{done.stdout}{done.stderr}"
    elif not SIGNATURE.sub("", snippet.code).strip():
        for name, parameters in SIGNATURE.findall(snippet.code):
            check_signature(name, parameters)
    else:
        with torch.enable_grad():  # as it is for a reader
            exec(compile("\n" * (snippet.line - 1) + snippet.code, page, "exec"), namespace)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    manual_props.write_files(folder)
    return folder


def slow_if_it_downloads(page):
    downloads = any(
        re.search("from_pretrained|HuggingFaceTB/|sentence-transformers/", snippet.code)
        for snippet in snippets_of(page)
    )
    return pytest.param(page, marks=[pytest.mark.slow] * downloads)


@pytest.mark.filterwarnings("ignore:(?s).*my_library:lowbeam.FallbackWarning")
@pytest.mark.parametrize("page", map(slow_if_it_downloads, filter(snippets_of, PAGES)), ids=lambda page: page.name)
def test_the_snippets_run(page, files, command, tmp_path, monkeypatch):
    programs = [Path(command.path).parent, Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, programs)))
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader"))
    script = ModuleType("manual_page")
    monkeypatch.setitem(sys.modules, script.__name__, script)  # so that what a page defines can be pickled
    vars(script).update(manual_props.names())
    for snippet in snippets_of(page):
        if "cuda" in snippet.code:
            gpu.require()
        run(page, snippet, vars(script))


@pytest.mark.parametrize(
    ("language", "code", "complaint"),
    [
        ("python", "assert 1 + 1 == 3, 'wrong sum'", "wrong sum"),
        ("python", "lowbeam.load(path, *, gpu=0) -> Engine", "load"),
        ("sh", "false\ntrue", r"page\.md:4"),
    ],
)
def test_a_wrong_snippet_fails_unless_it_is_excused(language, code, complaint, tmp_path):
    page, block = tmp_path / "page.md", f"```{language}\n{code}\n```\n"
    page.write_text(f"# Title\n\n{block}\n<!-- not run: it is wrong -->\n{block}")
    (snippet,) = snippets_of(page)
    with pytest.raises(AssertionError, match=complaint):
        run(page, snippet, {})


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "DEVELOPERS.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []
