# Searches for new defects every night, on several machines, and merges what they find.
# To use it in your project, change the install steps and TARGET.
name: opwitness nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: opwitness-nightly

env:
  TARGET: executorch

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - run: |
          pip install uv
          uv pip install --system --torch-backend cpu --constraint constraints.txt torch
          pip install --constraint constraints.txt '.[executorch]'
      # A cache cannot be overwritten, so each night saves a new one and restores the latest.
      - uses: actions/cache@v5
        with:
          path: history.sqlite
          key: opwitness-history-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: opwitness-history-${{ matrix.shard }}-
      # Status 1 is a finding. The report fails for it, so that this job can save its history.
      - run: >
          opwitness fuzz --target "$TARGET" --time 1h --seed "$GITHUB_RUN_ID"
          --shard "$SHARD" --history history.sqlite --out "shards/$NUMBER" || test $? -eq 1
        env:
          NUMBER: ${{ matrix.shard }}
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shards

  report:
    needs: fuzz
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - run: |
          pip install uv
          uv pip install --system --torch-backend cpu --constraint constraints.txt torch
          pip install --constraint constraints.txt .
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - run: opwitness report shards/* --format html --out report.html
      - uses: actions/upload-artifact@v7
        with:
          name: report
          path: report.html
      # GitHub drops a summary of more than 1 MiB.
      - run: opwitness report shards/* --out report.md && head -c 900000 report.md >> "$GITHUB_STEP_SUMMARY"
      - name: Fail on a finding that the corpus does not record
        run: opwitness report shards/* --format json | jq --exit-status 'all(.findings[]; .blocking | not)'
