#!/usr/bin/env bash
# Puts into build/gpu-kit what tools/gpu_check.py needs on a machine that has only Python, torch, transformers, timm and
# pytest: lowbeam's wheel for that Python, and diffusers.
#
#   tools/make_gpu_kit.sh VERSION [PIP_OPTION...]    (such as 3.12, with the development environment active)
set -euo pipefail
cd "$(dirname "$0")/.."

kit=build/gpu-kit
# A shim of pyenv runs only the versions that are selected.
pip=(env "PYENV_VERSION=$1" "python$1" -m pip --quiet)
rm -rf "$kit"
packages=$(python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
"${pip[@]}" wheel --no-deps --wheel-dir "$kit" . -Cbuild-dir=build/kit -Ccmake.define.LOWBEAM_WHEELS="$packages" "${@:2}"
"${pip[@]}" download --no-deps --dest "$kit" -c requirements/constraints.txt diffusers importlib_metadata zipp
du -sh "$kit"
