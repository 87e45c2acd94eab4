"""Includes point one way: a folder uses only the libraries that its CMakeLists.txt names, and theirs."""

import re

import pytest
from support import ROOT

FOLDERS = {
    name: path.parent
    for path in (ROOT / "src").rglob("CMakeLists.txt")
    for name in re.findall(r"lowbeam_library\((\w+)", path.read_text()) or [path.parent.name]
}
LIBRARIES = {folder: name for name, folder in FOLDERS.items()}


def library_of(path):
    return next(LIBRARIES[folder] for folder in path.parents if folder in LIBRARIES)


def reachable(name):
    """The folder's own library, and all that it links."""
    linked = set(re.findall(r"lowbeam_(\w+)", (FOLDERS[name] / "CMakeLists.txt").read_text())) & FOLDERS.keys() - {name}
    return {name}.union(*map(reachable, linked))  # a cycle would end in a RecursionError


@pytest.mark.parametrize("name", sorted(FOLDERS))
def test_a_folder_includes_only_what_it_links(name):
    files = [path for path in FOLDERS[name].rglob("*") if path.suffix in (".h", ".cpp") and library_of(path) == name]
    headers = {header for path in files for header in re.findall(r'#include "(.+\.h)"', path.read_text())}
    assert name in {library_of(ROOT / "src" / header) for header in headers} <= reachable(name)
