#!/usr/bin/env bash
# Builds the kernels' tests for aarch64, and runs them under QEMU: on a core with every extension, and on one with none.
# The arm64 packages are unpacked under build/, so the system does not get a second architecture.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/install_packages.sh g++-aarch64-linux-gnu qemu-user

folder=$PWD/build/aarch64
if [ ! -d "$folder/root" ]; then
  mkdir -p "$folder/packages/lists/partial"
  (
    cd "$folder/packages"
    apt=(apt-get -qq -o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Dir::State::status=/dev/null
      -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    # shellcheck disable=SC2046 # one word for each package
    "${apt[@]}" install --download-only --no-install-recommends $(grep -E '^(lib|zlib)' ../../../debian-packages.txt)
    # The cross compiler has its own C and C++ libraries.
    for package in archives/*.deb; do
      [[ $package =~ /(libc6|libc-|libgcc|libstdc|linux-libc) ]] || dpkg -x "$package" unpacked
    done
    mv unpacked ../root
  )
fi

cmake -S . -B "$folder" -G Ninja --toolchain cmake/aarch64.cmake -DAARCH64_ROOT="$folder/root" \
  -DLOWBEAM_TESTS=ON -DLOWBEAM_CUDA=OFF
cmake --build "$folder" --target lowbeam_kernel_tests
for core in max cortex-a53; do
  qemu-aarch64 -cpu $core -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$folder/root/usr/lib/aarch64-linux-gnu" \
    "$folder/lowbeam_kernel_tests" --gtest_brief=1
done
