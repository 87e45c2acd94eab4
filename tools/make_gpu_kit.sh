#!/usr/bin/env bash
# Puts into build/gpu-kit what tools/gpu_check.py needs on a machine that has only Python, torch, transformers, timm and
# pytest: lowbeam's wheel for that Python, the libraries that it links, and diffusers.
#
#   tools/make_gpu_kit.sh PYTHON    (with the development environment active)
set -euo pipefail
cd "$(dirname "$0")/.."

kit=build/gpu-kit
rm -rf "$kit"
mkdir -p "$kit/lib"
packages=$(python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
"$1" -m pip wheel --quiet --no-deps --wheel-dir "$kit" . -Cbuild-dir=build/kit -Ccmake.define.LOWBEAM_WHEELS="$packages"
"$1" -m pip download --quiet --no-deps --dest "$kit" -c constraints.txt diffusers importlib_metadata zipp

ldd build/kit/lowbeam | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|gcc_s|stdc\+\+|z)\.so/ { print $3 }' | xargs cp -t "$kit/lib"
du -sh "$kit"
