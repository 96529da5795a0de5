#!/usr/bin/env bash
# Runs the kernel checks for NEON and SVE under emulation. Needs Debian's g++-aarch64-linux-gnu and qemu-user.
# Usage: tests/cross_test.sh FOLDER, where FOLDER holds the headers of Highway, fmt and Boost.
set -euo pipefail
cd "$(dirname "$0")/.."
headers=$1
mkdir -p build/cross

build() {
  aarch64-linux-gnu-g++ -std=c++20 -O1 -Wall -Wextra -Wconversion -Werror -static "${@:2}" \
    -DFMT_HEADER_ONLY -Iinclude -Itests -isystem "$headers" tests/cross_kernels.cpp -o "build/cross/$1"
}

# One portable program must pick the best dot product of each CPU, and use no instruction that the CPU lacks.
build portable
qemu-aarch64 -cpu cortex-a53 build/cross/portable NEON
qemu-aarch64 -cpu neoverse-n1 build/cross/portable NEON_DOT
qemu-aarch64 -cpu max,pauth=off build/cross/portable NEON_I8MM

build sve -march=armv8.2-a+sve -msve-vector-bits=256
qemu-aarch64 -cpu max,pauth=off,sve-default-vector-length=32 build/cross/sve SVE_256
