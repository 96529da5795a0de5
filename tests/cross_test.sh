#!/usr/bin/env bash
# Runs the kernel checks for NEON and SVE under emulation. Needs Debian's g++-aarch64-linux-gnu and qemu-user.
# Usage: tests/cross_test.sh FOLDER, where FOLDER holds the headers of Highway, fmt and Boost.
set -euo pipefail
cd "$(dirname "$0")/.."
headers=$1
mkdir -p build/cross

# One target per program, because run-time dispatch would need Highway's library built for Arm.
check() {
  local name=$1 vector_bytes=$2
  shift 2
  aarch64-linux-gnu-g++ -std=c++20 -O2 -Wall -Wextra -Wconversion -Werror -static "$@" \
    -DHWY_COMPILE_ONLY_STATIC=1 -DFMT_HEADER_ONLY -Iinclude -Itests -isystem "$headers" \
    tests/cross_kernels.cpp -o "build/cross/$name"
  qemu-aarch64 -cpu "max,sve-default-vector-length=$vector_bytes" "build/cross/$name"
}

check neon 16 -march=armv8.2-a+dotprod &
neon=$!
check sve 32 -march=armv8.2-a+sve -msve-vector-bits=256
wait "$neon"
