# Searches for new defects every night, and keeps the report.
name: opwitness nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: opwitness-nightly

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # The CPU build of torch spares 4 GB of CUDA libraries.
      - run: |
          pip install uv
          uv pip install --system --torch-backend cpu "${OPWITNESS:?set it in this workflow}"
        env:
          # A git URL, a wheel's URL or a path in this repository. It is written here because a
          # fork's pull request gets no variables. Never use the bare name, which is not ours.
          OPWITNESS: ""
      - uses: actions/cache/restore@v5
        with:
          path: history.sqlite
          key: opwitness-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: opwitness-history-
      - run: opwitness fuzz --time 30m --history history.sqlite --out run
      # A finding fails the step above, and must be remembered all the same.
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() }}
        with:
          path: history.sqlite
          key: opwitness-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: run
          path: run
