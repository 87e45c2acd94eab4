"""Runs clang-tidy on every source file of a build, but for those that have passed as they stand.

python tools/tidy.py BUILD_FOLDER
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = [
    ROOT / name
    for name in ("src", "include", "tests/cpp", "tests", "python/native", "python", "benchmarks", "examples")
]
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lowbeam/tidy"
# From version 21 on it skips system headers, and is several times as fast.
TIDY = "clang-tidy-22"


def included_by(file: Path) -> list[Path]:
    """The project's own files among those that it includes."""
    names = re.findall(r'^#include ["<](.+)[">]', file.read_text(), re.MULTILINE)
    return [path for name in names for folder in FOLDERS if (path := folder / name).exists()]


def with_includes(file: Path, found: set[Path]) -> set[Path]:
    found.add(file)
    for header in included_by(file):
        if header not in found:
            with_includes(header, found)
    return found


def own_inputs(file: Path) -> list[Path]:
    """A unity build's file is left out, since it only lists the paths of others."""
    return sorted(path for path in with_includes(file, set()) if path.suffix != ".cxx")


def passes(file: Path, build: Path, version: bytes) -> bool:
    inputs = [ROOT / ".clang-tidy", *own_inputs(file)]
    stamp = PASSED / hashlib.sha256(b"\0".join([version, *(path.read_bytes() for path in inputs)])).hexdigest()
    if stamp.exists():
        return True
    # The build's flags are GCC's, and its warnings are the compiler's business.
    command = [TIDY, "--quiet", f"-p={build}", "--extra-arg=-w", "--extra-arg=-Wno-unknown-warning-option", str(file)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    build = Path(sys.argv[1])
    compiled = (Path(entry["file"]) for entry in json.loads((build / "compile_commands.json").read_text()))
    files = sorted(file for file in compiled if file.suffix == ".cxx" or any(map(file.is_relative_to, FOLDERS)))
    version = subprocess.check_output([TIDY, "--version"])
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda file: passes(file, build, version), files))
    print(f"clang-tidy: {sum(results)} of {len(files)} files are clean")
    return int(not files or not all(results))


if __name__ == "__main__":
    sys.exit(main())
