# Fails a change that shows a defect which the corpus does not record.
# To use it in your project, change the install step and the list of targets.
name: opwitness gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        target: [bundled, torch, executorch, fbgemm]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - run: |
          pip install uv
          uv pip install --system --torch-backend cpu --constraint constraints.txt torch
          pip install --constraint constraints.txt '.[executorch,fbgemm]'
      # On Actions, the gate also writes the step's summary and annotates the failing case files.
      - run: opwitness gate corpus --target "$TARGET" --junit junit.xml
        env:
          TARGET: ${{ matrix.target }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: junit-${{ strategy.job-index }}
          path: junit.xml
