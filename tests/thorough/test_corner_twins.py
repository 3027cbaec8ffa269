"""Each mistake in `benchmarks/corners` is real: its case fails it, and passes its right twin."""

from pathlib import Path

import pytest

CORNERS = sorted((Path(__file__).parents[2] / "benchmarks" / "corners").iterdir())


@pytest.mark.thorough
@pytest.mark.parametrize("corner", CORNERS, ids=lambda corner: corner.name)
def test_the_case_tells_the_twins_apart(cli, corner):
    flags = [f"--import={file}" for file in corner.glob("ops.py")]
    codes = [
        cli("replay", corner / "failing.json", "--target", f"c:{corner / twin}", *flags).code
        for twin in ("wrong.c", "right.c")
    ]
    assert codes == [1, 0]
