#!/usr/bin/env bash
# Checks the packages from outside the checkout. The archive's program must run alone, examples/gpt2 and the tutorial
# must build against the archive, and examples/minimal must generate text in three host projects.
#
#   tests/consumer_test.sh BUILD DEPENDENCIES "CLANG++ [FLAGS]"
#
# BUILD is a finished build of tfx, and DEPENDENCIES the prefix of the libraries that it used.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..") build=$(realpath "$1") dependencies=$(realpath "$2") clang=$3
work=$(mktemp -d "${TMPDIR:-/tmp}/tfx host XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

mkdir project source unpacked
cp "$root"/tests/consumer/CMakeLists.txt "$root"/examples/minimal/*.cpp project
cp -r "$root"/examples/own_kernels project
cp -r "$root"/{CMakeLists.txt,cmake,include} source
git -C source init --quiet --initial-branch main
git -C source add .
git -C source -c user.name=test -c user.email=test@localhost commit --quiet --message tfx

cpack --config "$build/CPackConfig.cmake" -B archive >/dev/null
tar -C unpacked --strip-components 1 -xf archive/tfx-*.tar.gz
if grep -rF "$root" unpacked/lib*/cmake; then echo "the package is not relocatable" >&2; exit 1; fi

# The program must need nothing of the build, and of the system only the C library.
mv unpacked "moved prefix"
prefix="$work/moved prefix"
if ldd "$prefix/bin/tfx" | grep -v -F "$prefix" | grep -v -E 'vdso|ld-linux|/lib(c|m|mvec|dl|pthread|resolv|rt|util)[.]so'; then
  echo "the archive's program needs libraries from elsewhere" >&2
  exit 1
fi
"$prefix/bin/tfx" run -m "$root/tests/data/vision/model" --image "$root/tests/data/vision/files/exif-6.jpg" -p hello -n 4 >/dev/null
python3 "$prefix/bin/tfx-report" --help >/dev/null

# The main build has optimised these, and here they only have to link and run.
for example in gpt2 tutorial; do
  cp -r "$prefix/share/tfx/examples/$example" .
  cmake -S $example -B $example/build -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_BUILD_TYPE=None >/dev/null
done
cmake --build gpt2/build >/dev/null
gpt2/build/tfx-gpt2 run -m "$root/tests/data/models/gpt2.gguf" -p hello -n 4 >/dev/null
cmake --build tutorial/build --target neo-benchmark >/dev/null
tutorial/build/neo-benchmark --benchmark_list_tests | grep OwnMlp >/dev/null
echo "the examples build against the archive, after $SECONDS s"

# The example takes no seed, and a reply that is sampled from random weights may end before its first word.
PYTHONPATH="$root/tests" python3 -B - "$root/tests/data/models/qwen3.gguf" >greedy.gguf <<'END'
import pathlib, sys, gguf_file
sys.stdout.buffer.write(gguf_file.Gguf.read(pathlib.Path(sys.argv[1])).greedy().encode())
END

consume() {
  local way=$1
  shift
  cmake -S project -B "$way" -DWAY="$way" -DTFX_WARNINGS_AS_ERRORS=ON --no-warn-unused-cli "$@" >/dev/null
  cmake --build "$way" --parallel "$(nproc)" >/dev/null
  local text
  text=$("$way/host" greedy.gguf hello | wc -c)
  [ "$text" -gt 0 ]
  echo "$way: $text bytes of text, after $SECONDS s"
}

consume package -DCMAKE_PREFIX_PATH="$prefix"
package/kernels >/dev/null

# Each further family and SIMD target would only take time, so the mask leaves SSE2 and AVX2. The main build and
# clang-tidy see them all.
from_source=(-DCMAKE_PREFIX_PATH="$dependencies" -DCMAKE_EXE_LINKER_FLAGS="-L$dependencies/lib -Wl,-rpath,$dependencies/lib"
             -DCMAKE_CXX_FLAGS=-DHWY_DISABLED_TARGETS=0x19f8 -DTFX_FAMILIES=Qwen3)
CXX=$clang consume subdirectory -DSOURCE="$work/source" "${from_source[@]}"
consume fetch -DSOURCE="file://$work/source" "${from_source[@]}"
