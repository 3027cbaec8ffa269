"""The lines of the bundled kernels that a minute of `opwitness fuzz` reaches."""

import subprocess
import sys

from benchmarks.speed.session import Session
from opwitness.model.run import read_run
from opwitness.reports.words import lines_reached, missed_lines


def report(session: Session) -> None:
    folder = session.folder / "minute"
    if not folder.exists():
        command = [sys.executable, "-m", "opwitness", "fuzz", "--time", "60", "--out", str(folder)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    run = read_run(folder)
    print("\n- ".join([lines_reached(run), *missed_lines(run)]))
