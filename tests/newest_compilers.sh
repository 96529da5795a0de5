#!/usr/bin/env bash
# Builds the library and the program with conda-forge's newest GCC and Clang, with warnings as errors, and checks each
# program against transformers' recording of a tiny model.
#
#   tests/newest_compilers.sh [g++|clang++]...
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/build/newest/compilers
[ -d "$prefix" ] || micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge gxx clangxx
[ $# -gt 0 ] || set -- g++ clang++

for compiler in "$@"; do
  "$prefix/bin/$compiler" --version | head -n 1
  cmake --preset test -G Ninja -B "build/newest/$compiler" -DCMAKE_CXX_COMPILER="$prefix/bin/$compiler" \
    -DTFX_BUILD_TESTS=OFF -DTFX_BUILD_BENCHMARKS=OFF -DTFX_INSTALL=OFF >/dev/null
  cmake --build "build/newest/$compiler" --parallel "$(nproc)" --target tfx_command tfx-gpt2 -- -k 0
  "build/newest/$compiler/bin/tfx" compare -q -m tests/data/hf/gemma2 tests/data/recordings/gemma2.safetensors
done
