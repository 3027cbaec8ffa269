import os

from opwitness.system.environment import for_running_cases

# Before torch and numpy load, and before pytest-xdist starts its workers.
os.environ.update(for_running_cases())

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def bundled():
    from opwitness.oracles.startup import open_runner

    with open_runner("bundled", (), None) as runner:
        yield runner


@pytest.fixture(scope="session")
def pytorch():
    from opwitness.oracles.startup import open_runner

    with open_runner("torch", (), None) as runner:
        yield runner


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd, own_ops):
    """Runs a command in this process, from an empty folder, so that torch is imported only once."""
    from opwitness.cli.main import run
    from support import Result

    monkeypatch.chdir(tmp_path)
    for variable in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(variable, raising=False)

    def invoke(*arguments):
        capfd.readouterr()
        code = run([str(argument) for argument in arguments])
        return Result(code, *capfd.readouterr())

    return invoke


@pytest.fixture
def own_ops():
    """Forgets the ops that a test registers, so that others do not fuzz them."""
    from opwitness.fuzz.ops.registry import all_ops

    before = dict(all_ops())
    yield
    all_ops().clear()
    all_ops().update(before)
