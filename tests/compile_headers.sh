#!/usr/bin/env bash
# Compiles headers of the library alone: the ones given, or else all that need no nvcc.
#
#   tests/compile_headers.sh "COMPILER [FLAGS]" [HEADER...]
#
# The flags must find the dependencies, and mpi.h.
set -euo pipefail
cd "$(dirname "$0")/.."
export compiler=$1
shift
[ $# -gt 0 ] || mapfile -t all < <(git ls-files 'include/*.hpp')

printf '%s\n' "$@" "${all[@]}" | xargs -P "$(nproc)" -I HEADER bash -c \
  '$compiler -std=c++20 -fsyntax-only -DTFX_COMPILED -Iinclude -include HEADER -x c++ /dev/null || { echo HEADER; exit 1; }'
