"""Starts the `opwitness` command."""

import os
import sys

from opwitness.errors import OpwitnessError
from opwitness.system.environment import collect_seldom, restart_for_running_cases
from opwitness.system.host import require_usable_host


def main() -> None:
    if os.name != "posix":  # There the commands cannot even be imported.
        try:
            require_usable_host()
        except OpwitnessError as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2)
    restart_for_running_cases()
    collect_seldom()
    from opwitness.cli import main as command  # Only now, so that it is not imported twice.

    command.main()


if __name__ == "__main__":
    main()
