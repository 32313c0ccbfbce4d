name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        session: [tests, faults, install, alone]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # `install` clones this checkout.
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      # The browser tests use the Chromium or Chrome that the runner's image includes.
      - run: pip install nox
      - run: nox -s ${{ matrix.session }}
        env:
          UV_NO_CACHE: "1" # torch's GPU build takes most of the disk.
