# Fails a change that shows a defect which the corpus does not record.
# To use it in your project, change the install line and the list of targets.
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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install --constraint constraints.txt '.[executorch,fbgemm]'
      # On Actions, the gate also writes the step's summary and annotates the failing case files.
      - run: opwitness gate corpus --target "$TARGET" --junit junit.xml
        env:
          TARGET: ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: junit-${{ strategy.job-index }}
          path: junit.xml
