name: Wheels

on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        image: [ubuntu-24.04, ubuntu-24.04-arm, macos-26, windows-2022]
    runs-on: ${{ matrix.image }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      # pyproject.toml has its settings.
      - run: pipx run cibuildwheel==4.4.0 --output-dir wheels
      - uses: actions/upload-artifact@v5
        with:
          name: wheels-${{ matrix.image }}
          path: wheels/*.whl
          if-no-files-found: error
