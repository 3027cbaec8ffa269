"""What is meant for sharing holds no path and no define's value, and where workflows go."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from c_projects import ADAPTER, NEGATE, compile_c, configure
from opwitness.reports.formats.sharing import Redactor
from support import read_run, script_fails

SECRET = "s3cret token's"


def texts_in(page):
    """Every string of the page's data, from which the bug report is made too."""
    (data,) = re.findall(r'type="application/json"[^>]*>(.*?)</script>', page, re.DOTALL)
    return json.dumps(json.loads(data), ensure_ascii=False)


@pytest.mark.thorough
def test_the_page_holds_no_define_and_no_path_while_the_repro_still_builds(cli, monkeypatch):
    home = Path("my client/secret venture").absolute()
    (home / "inc").mkdir(parents=True)
    monkeypatch.chdir(home)
    compile_c(NEGATE, "libneg.so")
    Path("inc/limit.h").write_text(
        "static OwStatus limit(OwCall *call, int64_t n) {\n"
        '  OW_REQUIRE(call, n < 2, "%s in %s", TOKEN, __FILE__);\n  return OW_OK;\n}\n'
    )
    source = ADAPTER.replace("static Ow", '#include "limit.h"\nstatic Ow')
    source = source.replace("  my_neg(OW", "  OW_TRY(limit(call, ow_numel(x)));\n  my_neg(OW")
    defines = [f'TOKEN="{SECRET}"', "PIN=4821"]
    configure(source, include=["inc"], defines=defines, link=["libneg.so"])
    target = f"c:{home / 'k.c'}"
    cli("fuzz", "--target", target, "--cases", 100, "--seed", 1, "--jobs", 1, "--out", "run")
    (finding,) = read_run("run")["findings"]
    assert SECRET in finding["detail"] and script_fails(Path("run", finding["repro"]))
    Path("inc/limit.h").write_text("#define limit(call, n) OW_OK\n")
    assert not script_fails(Path("run", finding["repro"]))

    issue = Path("run", finding["issue"]).read_text()
    assert "-DPIN=" in issue and not re.search("s3cret|=4821|client|venture", issue)

    monkeypatch.chdir("/")
    later = cli("report", home / "run", "--format", "html").out
    for page in ((home / "run/report.html").read_text(), later):
        texts = texts_in(page)
        assert "-DTOKEN=..." in texts and "${PROJECT}/libneg.so" in texts
        for private in ("s3cret", "=4821", "client", "venture", str(home.parents[1])):
            assert private not in texts


@pytest.mark.parametrize(
    "text", ["a / b", "x/y/z", "https://example.org/a/b", "/* strides */", "/dev/zero", "./k.c:3"]
)
def test_what_only_looks_like_an_absolute_path_stays(text):
    assert Redactor().without_paths(text) == text


def test_init_in_a_subfolder_writes_workflows_where_github_reads_them(cli):
    subprocess.run(["git", "init", "--quiet"], check=True)
    for folder in ("ops/my relu", "ops/my relu", "other"):
        assert cli("init", "--dir", folder).code == 0
    assert not list(Path().glob("o*/**/.github"))
    written = {path.name: path.read_text() for path in Path(".github/workflows").iterdir()}
    assert len(written) == 4
    step = '--junit junit.xml\n        working-directory: "ops/my relu"\n'
    assert step in written["opwitness-gate.yml"]
    assert 'path: "other/run"' in written["opwitness-nightly-other.yml"]
