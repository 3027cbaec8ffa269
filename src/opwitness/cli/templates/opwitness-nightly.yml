# Searches for new defects every night, and keeps the report.
# Set the repository variable OPWITNESS to what pip should install: a wheel's path or a git URL.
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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "${OPWITNESS:?set the repository variable OPWITNESS}"
        env:
          OPWITNESS: ${{ vars.OPWITNESS }}
      - uses: actions/cache/restore@v4
        with:
          path: history.sqlite
          key: opwitness-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: opwitness-history-
      - run: opwitness fuzz --time 30m --history history.sqlite --out run
      # A finding fails the step above, and must be remembered all the same.
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: history.sqlite
          key: opwitness-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: run
          path: run
