#!/usr/bin/env bash
# Puts into build/gpu-kit what tools/gpu_check.py needs on a machine that has only Python, torch, transformers, timm and
# pytest: lowbeam's wheel for that Python, and diffusers.
#
#   tools/make_gpu_kit.sh PYTHON    (with the development environment active)
set -euo pipefail
cd "$(dirname "$0")/.."

kit=build/gpu-kit
rm -rf "$kit"
packages=$(python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
"$1" -m pip wheel --quiet --no-deps --wheel-dir "$kit" . -Cbuild-dir=build/kit -Ccmake.define.LOWBEAM_WHEELS="$packages"
"$1" -m pip download --quiet --no-deps --dest "$kit" -c requirements/constraints.txt diffusers importlib_metadata zipp
du -sh "$kit"
