name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    # The project's own platform, whose compiler and packages the linters and the tests are held to.
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 240
    steps:
      # Without git, the checkout would be an archive, and the linters ask git for the files.
      - name: Install git
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends git ca-certificates
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
        with:
          # The tests build the last release's examples.
          fetch-depth: 0
      - run: .ci/run

  macos:
    strategy:
      fail-fast: false
      matrix:
        # Both are Apple silicon. The first has Xcode 16, which needs -fexperimental-library.
        image: [macos-15, macos-26]
    runs-on: ${{ matrix.image }}
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v5
      - run: make run
      - run: make test
        if: ${{ !cancelled() }}
      # A hosted runner's GPU is a virtual one, which may be absent, and has fewer features than a
      # real one. The report names it.
      - name: Check the GPU
        if: ${{ !cancelled() }}
        run: |
          status=0
          scripts/gpu-check || status=$?
          if [ "$status" = 3 ]; then
            echo "::warning::Metal was not checked: Headrace finds no Metal device on this runner"
          else
            exit "$status"
          fi
      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: gpu-report-${{ matrix.image }}
          path: build/gpu-report.txt
          if-no-files-found: error

  windows:
    runs-on: windows-2022
    timeout-minutes: 180
    defaults:
      run:
        shell: pwsh
    steps:
      # Tests compare text files byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - name: Put MSVC into the environment
        run: |
          $vswhere = "${env:ProgramFiles(x86)}\Microsoft Visual Studio\Installer\vswhere.exe"
          $studio = & $vswhere -latest -property installationPath
          & "$studio\Common7\Tools\Launch-VsDevShell.ps1" -Arch amd64 -SkipAutomaticLocation
          'PATH', 'INCLUDE', 'LIB', 'LIBPATH' |
            ForEach-Object { "$_=$([Environment]::GetEnvironmentVariable($_))" } |
            Add-Content $env:GITHUB_ENV
      # CMake fetches every library. It must not take MinGW's, which Perl puts on the runner's PATH.
      - name: Configure
        run: >
          cmake -S . -B build/msvc -G Ninja -DCMAKE_BUILD_TYPE=Release
          -DCMAKE_C_COMPILER=cl -DCMAKE_CXX_COMPILER=cl -DCCACHE_PROGRAM=OFF
          "-DCMAKE_IGNORE_PREFIX_PATH=C:/Strawberry/c;C:/mingw64"
      - name: Build, and go on after an error to show them all
        run: cmake --build build/msvc '--' -k 0
      - run: build/msvc/bin/headrace.exe demo
      - run: ctest --test-dir build/msvc --parallel 4 --output-on-failure --no-tests=error
