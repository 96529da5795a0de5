#!/usr/bin/env bash
# Builds, checks and times the CUDA backend on a machine without a network.
#
#   bench/gpu.sh pack                  on a machine with one: writes build/gpu-dependencies.tar.xz
#   bench/gpu.sh run [FLAGS]           writes a report to $OUT, or to build/gpu-report, in under 10 minutes
#   bench/gpu.sh dry-run [FLAGS]       the same on the emulated GPU, with tiny models
#
# FLAGS are compare_gpu.py's, such as --llama PATH/llama-bench and --real MODEL. The GPU machine needs that archive in
# the same place, the CUDA toolkit, CMake, a C++ compiler, Python with numpy and PyYAML, 24 GB of disk and 48 GB of memory.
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

# stage NAME SECONDS COMMAND...: no failure ends the visit, because time on a GPU is dear.
stage() {
  local status=0 start=$SECONDS
  timeout --kill-after=5 $(($2 * patience)) "${@:3}" >"$report/$1.log" 2>&1 || status=$?
  case $status in
    0) outcome=passed ;;
    124 | 137) outcome="FAILED: out of time" ;;
    127) outcome="FAILED: $3 is missing" ;;
    *) outcome="FAILED with status $status" ;;
  esac
  printf '%-12s %4d s  %s\n' "$1" $((SECONDS - start)) "$outcome" | tee -a "$report/summary.txt"
}

# visit PRESET CMAKE_FLAG FLAGS...
visit() {
  local preset=$1 bin=build/$1/bin
  local compare=(python3 -u bench/compare_gpu.py --tfx "$bin/tfx" "${@:3}")
  report=${OUT:-build/gpu-report}
  mkdir -p "$report"
  : >"$report/summary.txt"
  [ -d build/conda ] || [ ! -f "$archive" ] || tar -C build --extract --file "$archive"
  export PYTHONPATH=$PWD/build/python TFX_BIN=$bin

  stage models 320 "${compare[@]}" --only generate &
  stage configure 20 cmake --preset "$preset" "$2"
  stage build 190 cmake --build --preset "$preset" --parallel "$(nproc)" --target tfx-gpu-tests

  stage tests 110 "$bin/tfx-device-tests" '*- Cuda' --durations yes &
  stage command 110 python3 -B tests/device_cli_test.py &
  stage memcheck 110 compute-sanitizer --error-exitcode 1 --tool memcheck "$bin/tfx-device-tests" '[quick]' '*- Cuda' &
  for tool in racecheck synccheck; do
    stage $tool 110 compute-sanitizer --error-exitcode 1 --tool $tool "$bin/tfx-device-tests" '*scalar code - Cuda' &
  done
  wait

  # These have the machine to themselves.
  stage logits 55 "${compare[@]}" --only logits
  stage answer 15 "${compare[@]}" --only answer
  stage speed 160 "${compare[@]}" --only speed
  stage kernels 25 "${compare[@]}" --only kernels
  ! grep -q FAILED "$report/summary.txt"
}

case ${1:-} in
  pack) pack ;;
  run) patience=1 && visit cuda -DCMAKE_CUDA_ARCHITECTURES=native "${@:2}" ;;
  dry-run) patience=10 && visit cuda-emulated -DTFX_EMULATE_CUDA=ON --tiny "${@:2}" ;;
  *) sed -n '2,9s/^# \?//p' "$0" >&2; exit 2 ;;
esac
