"""Starts the `opwitness` command."""

from opwitness.system.environment import collect_seldom, restart_for_running_cases


def main() -> None:
    restart_for_running_cases()
    collect_seldom()
    from opwitness.cli import main as command  # Only now, so that it is not imported twice.

    command.main()


if __name__ == "__main__":
    main()
