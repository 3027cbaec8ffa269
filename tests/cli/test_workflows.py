"""The workflows that `init` writes install opwitness with nothing that a fork would lack."""

import importlib.metadata
import json
import subprocess
from pathlib import Path

import pytest

from opwitness.cli import install_source
from opwitness.cli.install_source import own_source

COMMIT = "a" * 40
GIT = {"vcs_info": {"vcs": "git", "commit_id": COMMIT}}


@pytest.fixture
def installed_from(tmp_path, monkeypatch):
    """Writes the record that pip leaves of an install."""

    def write(record):
        folder = tmp_path / "opwitness-0.1.0.dist-info"
        folder.mkdir(exist_ok=True)
        if record:
            (folder / "direct_url.json").write_text(json.dumps(record))
        found = [importlib.metadata.Distribution.at(folder)]
        monkeypatch.setattr(install_source, "_installations", lambda: found)

    return write


@pytest.mark.parametrize(
    ("record", "source"),
    [
        ({"url": "https://example.org/a.git", **GIT}, f"git+https://example.org/a.git@{COMMIT}"),
        ({"url": "ssh://git@example.org:22/a/b", **GIT}, f"git+https://example.org/a/b@{COMMIT}"),
        (
            {"url": "https://example.org/a", "subdirectory": "tools", **GIT},
            f"git+https://example.org/a@{COMMIT}#subdirectory=tools",
        ),
        ({"url": "https://me:secret@example.org/o.whl?token=x"}, "https://example.org/o.whl"),
        ({"url": "file:///project/third%20party/o.whl"}, "./third party/o.whl"),
        ({"url": "file:///elsewhere/o.whl"}, ""),
        (None, ""),
    ],
)
def test_the_source_is_one_that_a_runner_can_reach(installed_from, record, source):
    installed_from(record)
    assert own_source(Path("/project")) == source


def test_a_checkout_stands_for_its_origin(installed_from, tmp_path):
    def git(*arguments):
        author = ("-c", "user.name=a", "-c", "user.email=a@example.org")
        return subprocess.check_output(["git", *author, *arguments], cwd=tmp_path, text=True)

    git("init", "--quiet")
    git("commit", "--quiet", "--allow-empty", "--message", "First")
    installed_from({"url": tmp_path.as_uri(), "dir_info": {}})
    assert own_source(Path("/project")) == ""
    git("remote", "add", "origin", "git@example.org:a/b.git")
    commit = git("rev-parse", "HEAD").strip()
    assert own_source(Path("/project")) == f"git+https://example.org/a/b.git@{commit}"


@pytest.mark.parametrize(
    ("flags", "written", "said"),
    [
        ((), '""', "Set OPWITNESS in each workflow"),
        (("--install", './a "b".whl'), r'"./a \"b\".whl"', "The workflows install ./a"),
    ],
)
def test_init_writes_the_source_into_each_workflow(cli, installed_from, flags, written, said):
    installed_from(None)
    result = cli("init", *flags)
    assert result.code == 0 and said in result.out
    gate, nightly = (path.read_text() for path in Path(".github/workflows").iterdir())
    for text in (gate, nightly):
        assert f"OPWITNESS: {written}\n" in text and "vars." not in text and "secrets." not in text


@pytest.mark.parametrize("source", ["opwitness", "Opwitness[dask]>=0.1", "./${{ github.token }}"])
def test_init_refuses_the_bare_name_and_an_expression(cli, source):
    result = cli("init", "--install", source)
    assert result.code == 2 and repr(source) in result.err and not list(Path().iterdir())
