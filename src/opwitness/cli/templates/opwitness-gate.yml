# Fails a change that shows a defect which the corpus does not record.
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
      - run: opwitness gate --junit junit.xml
