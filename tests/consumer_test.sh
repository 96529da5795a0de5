#!/usr/bin/env bash
# Builds examples/minimal as three host projects outside the checkout, and has each generate text. So must
# the installed program.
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

# The program must need nothing of the build, from wherever its prefix has been moved to.
cmake --install "$build" --prefix installed >/dev/null
mv installed "moved prefix"
if ldd "moved prefix/bin/tfx" | grep -F -e "$root" -e "$dependencies" -e "not found"; then
  echo "the installed program is not relocatable" >&2
  exit 1
fi
"moved prefix/bin/tfx" run -m "$root/tests/data/vision/model" --image "$root/tests/data/vision/files/exif-6.jpg" -p hello -n 4 >/dev/null

# The example takes no seed, and a reply that is sampled from random weights may end before its first word.
PYTHONPATH="$root/tests" python3 -B - "$root/tests/data/models/qwen3.gguf" >greedy.gguf <<'END'
import pathlib, sys, gguf_file
sys.stdout.buffer.write(gguf_file.Gguf.read(pathlib.Path(sys.argv[1])).greedy().encode())
END

consume() {
  local way=$1
  shift
  cmake -S project -B "$way" -DWAY="$way" -DCMAKE_PREFIX_PATH="$work/unpacked;$dependencies" \
    -DCMAKE_EXE_LINKER_FLAGS="-L$dependencies/lib -Wl,-rpath,$dependencies/lib" \
    -DTFX_WARNINGS_AS_ERRORS=ON --no-warn-unused-cli "$@" >/dev/null
  cmake --build "$way" --parallel "$(nproc)" >/dev/null
  local text
  text=$("$way/host" greedy.gguf hello | wc -c)
  [ "$text" -gt 0 ]
  echo "$way: $text bytes of text, after $SECONDS s"
}

consume package
package/kernels >/dev/null
CXX=$clang consume subdirectory -DSOURCE="$work/source"
consume fetch -DSOURCE="file://$work/source" -DTFX_FAMILIES=Qwen3
