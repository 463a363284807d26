# shellcheck shell=bash disable=SC2034,SC2154  # It shares its variables with gpu-check.
# What scripts/gpu-check does on a Mac, in bash 3.2. The programs run where they were built.

describe_mac() {
  echo "Mac: $(sysctl -n hw.model), $(sysctl -n machdep.cpu.brand_string)," \
    "$(sysctl -n hw.ncpu) cores, $(($(sysctl -n hw.memsize) >> 30)) GiB"
  echo "macOS: $(sw_vers -productVersion) ($(sw_vers -buildVersion))"
  # With only the Command Line Tools, xcodebuild fails.
  echo "Xcode: $({ xcodebuild -version || pkgutil --pkg-info=com.apple.pkg.CLTools_Executables; } 2>/dev/null |
    sed -n 1,2p | paste -sd' ' -), SDK $(xcrun --show-sdk-version)"
  echo "compiler: $("${CXX:-c++}" --version | sed -n 1p)"
  echo "Headrace: $(git -C "$root" describe --always --dirty 2>/dev/null || echo 'not a checkout')"
}

# It builds all that it can, so that one report holds every error.
build_for_mac() {
  echo "== build"
  make -C "$root" --no-print-directory configure >"$scratch/build" 2>&1 &&
    cmake --build "$build" --target headrace_cli \
      {base,platform,runtime,conformance,metal,kernels,graph,monitor,generation}_test \
      -- -k 0 >>"$scratch/build" 2>&1 && return
  grep -v '^\[[0-9]*/[0-9]*\] ' "$scratch/build" | cut -c1-300 | sed -n 1,400p
  fail build "with the errors above"
  return 1
}

# required NAME PROGRAM FILTER PROCESSES: a suite that fails if its tests are all skipped, or if it
# has none.
required() {
  local name=$1
  shift
  echo "== $name:"
  suite "$@"
  [[ -s $scratch/$1.passed ]] || fail "$1" "$name, where none of its tests passed"
}

part_cpu() {
  step "demo on the CPU" 30 "$bin/headrace" demo --device cpu
  required "on the CPU" base_test '*' 1
  required "on the CPU" platform_test '*' 1
  required "on the CPU" runtime_test '*' 1
  required "on the CPU" conformance_test '*/cpu*' 1
  required "on the CPU" kernels_test '*' "$many"
  required "on the CPU" graph_test '*' "$many"
}

# on_metal NAME
on_metal() (
  export HEADRACE_TEST_DEVICE=metal:0
  step "demo $1" 30 "$bin/headrace" demo --device metal:0
  required "$1" metal_test '*' 1
  required "$1" conformance_test '*metal*' 1
  required "$1" kernels_test '*' "$many"
  required "$1" graph_test '-*Paths.*' "$many"
  required "$1" monitor_test 'Recording.*:RecordedRuns.*:Calibration.*' 1
  required "$1" generation_test 'Sequences.*:SharedSteps.*:Stopping.*:Decoding.*' "$many"
)

part_metal() {
  step "doctor" 30 "$bin/headrace" doctor
  on_metal "on Metal"
}

# Both layers stop the program at their first finding. The kernel suite runs each candidate anyway,
# and leaves out its guard bytes for a checker that sees the ends of buffers itself.
part_validation() {
  MTL_DEBUG_LAYER=1 MTL_SHADER_VALIDATION=1 MTL_SHADER_VALIDATION_REPORT_TO_STDERR=1 \
    MTL_SHADER_VALIDATION_ABORT_ON_FAULT=1 HEADRACE_TUNING=off HEADRACE_TEST_CHECKER=1 \
    on_metal "with Metal's validation"
}

check_mac() {
  local part has_metal=yes lacked_metal=''
  describe_mac
  build_for_mac || { verdict; return; }
  step "devices" 30 "$bin/headrace" devices | tee "$scratch/devices"
  grep -q '^ *metal:0' "$scratch/devices" || has_metal=''
  for part in ${GPU_CHECK_PARTS:-cpu metal validation}; do
    if [[ $has_metal || $part == cpu ]]; then
      "part_$part"
    else
      echo "== $part was NOT RUN: Headrace finds no Metal device"
      lacked_metal=yes
    fi
  done
  if [[ $lacked_metal && ! -e $scratch/failures ]]; then
    echo "gpu-check: FAILED: Headrace finds no Metal device"
    return 3
  fi
  verdict "${GPU_CHECK_PARTS:+only these parts: $GPU_CHECK_PARTS,}"
}

run_on_mac() {
  bin=$build/bin
  # A Mac's GPU also draws its screen, and the system ends work that starves the screen.
  many=$(sysctl -n hw.ncpu)
  ((many <= 4)) || many=4
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  unset HEADRACE_TEST_DEVICE
  export HEADRACE_KERNEL_CACHE=${HEADRACE_KERNEL_CACHE:-$scratch/kernels}
  # The limits are an H100's. gtimeout is Homebrew's, which `make configure` installs.
  timeout=gtimeout patience=15 timings='^$'
  mkdir -p "$root/build"
  check_mac 2>&1 | tee "$root/build/gpu-report.txt"
}
