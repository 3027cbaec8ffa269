# Fails a change that shows a defect which the corpus does not record.
# Set the repository variable OPWITNESS to what pip should install: a wheel's path or a git URL.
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
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "${OPWITNESS:?set the repository variable OPWITNESS}"
        env:
          OPWITNESS: ${{ vars.OPWITNESS }}
      - run: opwitness gate --junit junit.xml
