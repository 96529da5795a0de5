#!/usr/bin/env bash
# Builds, checks and times the CUDA backend on a machine without a network.
#
#   bench/gpu.sh pack                  on a machine with one: writes build/gpu-dependencies.tar.xz
#   bench/gpu.sh run [compare_gpu.py's flags, such as --llama PATH/llama-bench]
#
# The GPU machine needs that archive in the same place, the CUDA toolkit, CMake, a C++ compiler, Python with numpy and
# PyYAML, 24 GB of disk and 48 GB of memory.
set -euo pipefail
cd "$(dirname "$0")/.."
archive=build/gpu-dependencies.tar.xz

pack() {
  [ -d build/conda ] || cmake --preset release >/dev/null
  [ -d build/conda ] || { echo "the libraries did not come from conda-forge, so there are none to pack" >&2; exit 1; }
  python3 -m pip install --quiet --no-deps --no-compile --upgrade --target build/python gguf
  # It leaves out all of Boost but Mp11, and other large parts that tfx does not use.
  (
    cd build
    find conda/include/boost/mp11* conda/include/boost/version.hpp conda/tfx-packages.txt python/gguf
    find conda/include conda/lib conda/share/{cmake,Catch2} -path conda/include/boost -prune -o -print
  ) 2>/dev/null | grep -vE 'include/(unicode|openssl)|pkgconfig|lib(icu(i18n|io|test|tu)|gomp|itm|quadmath|pcre2-(16|32))|/engines-' |
    tar -C build --create --no-recursion --files-from - | xz --threads=0 -7 >"$archive"
  du -h "$archive"
}

stage() { echo "== $1, after $SECONDS s"; }

run() {
  [ -d build/conda ] || tar -C build --extract --file "$archive"
  export PYTHONPATH=$PWD/build/python
  trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
  python3 bench/compare_gpu.py --generate-only "$@" &
  local models=$!

  stage build
  cmake --preset cuda -DCMAKE_CUDA_ARCHITECTURES=native -DTFX_BUILD_BENCHMARKS=OFF >/dev/null
  cmake --build --preset cuda --parallel "$(nproc)" --target tfx_command tfx-device-tests >/dev/null
  local tests=build/cuda/bin/tfx-device-tests
  local status=0  # Every stage runs, because time on a GPU is dear.

  stage tests
  "$tests" '*- Cuda' || status=1
  TFX_BIN=build/cuda/bin python3 -B tests/device_cli_test.py || status=1

  stage compute-sanitizer
  local checks=()
  for tool in memcheck racecheck synccheck; do
    local cases='Every kernel of a device*'
    [ $tool != memcheck ] || cases='[quick]'
    compute-sanitizer --error-exitcode 1 --tool $tool "$tests" "$cases" '*- Cuda' &
    checks+=($!)
  done
  for check in "${checks[@]}"; do wait "$check" || status=1; done

  wait $models
  stage benchmarks
  python3 bench/compare_gpu.py "$@"
  stage "done with status $status"
  return $status
}

case ${1:-} in
  pack | run) "$@" ;;
  *) sed -n '2,8s/^# \?//p' "$0" >&2; exit 2 ;;
esac
