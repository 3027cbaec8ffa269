"""The report of real runs, in headless Chromium."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from opwitness.reports.formats.sharing import Redactor
from support import BAG, COMMAND, c_target, python_target, read_run

pytestmark = pytest.mark.extras

HOSTILE = "</script><img src=x onerror=document.title='owned'>\x1b[2J<!--"


@pytest.fixture
def show():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "these tests need Chromium on PATH"
    errors, requests = [], []

    def open_page(file, **options):
        browser = playwright.chromium.launch(executable_path=path)
        context = browser.new_context(
            offline=True, permissions=["clipboard-read", "clipboard-write"], **options
        )
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "console", lambda message: errors.extend([message.text] * (message.type == "error"))
        )
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(file).absolute().as_uri())
        return page

    with sync_playwright() as playwright:
        yield open_page
    assert errors == []
    assert all(url.startswith("file:") and ".html" in url for url in requests)


def fuzz(folder, *arguments):
    command = [*COMMAND, "fuzz", *map(str, arguments), "--seed", "1", "--out", "run"]
    subprocess.run(command, cwd=folder, capture_output=True)
    return folder / "run"


def test_a_run_on_torch_by_keyboard(show, tmp_path):
    run = fuzz(tmp_path, BAG, "--target", "torch", "--cases", 1000)
    page = show(run / "report.html")
    findings = read_run(run)["findings"]
    assert page.inner_text("#count") == f"{len(findings)} findings"
    assert page.inner_text(".finding .kind >> nth=0") == findings[0]["kind"] == "value"

    page.keyboard.press("/")
    page.keyboard.type("fake int32 offsets")
    assert page.inner_text("#count") == f"1 of {len(findings)} findings"
    while page.evaluate("document.activeElement.tagName") != "SUMMARY":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_selector(".body")
    assert page.locator(".path mark").all_inner_texts() == ["int64", "int32"]

    page.get_by_role("button", name="Copy repro.py").press("Enter")
    page.get_by_role("button", name="Copied").wait_for()
    (dtype,) = [each for each in findings if (each["path"], each["kind"]) == ("fake", "dtype")]
    assert page.evaluate("navigator.clipboard.readText()") == Redactor().file(
        (run / dtype["repro"]).read_text()
    )


def test_a_run_on_executorch_in_the_dark(show, tmp_path):
    run = fuzz(
        tmp_path,
        "aten.mul.Tensor",
        "aten.maximum.default",
        "--target",
        "executorch",
        "--cases",
        5000,
    )
    page = show(run / "report.html", color_scheme="dark")
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(20, 23, 28)"
    page.click("#theme")
    assert page.evaluate(background) == "rgb(255, 255, 255)"

    page.fill("#search", "channels-last broadcasting")
    assert "more alike" in page.inner_text(".finding > summary >> nth=0")
    page.click(".finding > summary >> nth=0")
    page.wait_for_selector(".storage")
    assert page.locator(".path strong").all_inner_texts() == ["kernel (at fault)", "eager", "fake"]
    assert page.locator(".blamed .cells mark").count() > 0
    page.click("summary:text-is('bug report')")
    assert "executorch 1.5.1" in page.inner_text(".file[open] pre")
    assert page.locator("#support td.wrong").count() > 0 < page.locator("#support td.works").count()


def test_a_sanitizers_stack_comes_with_its_source(cli, show):
    line = "const int64_t row = ow_load_integer(indices, ow_place(indices, n));"
    target = c_target("k", "embedding.c", {line: line.replace("ow_place(indices, n)", "n + 1")})
    page = show(fuzz(Path(), "--target", target, "--cases", 300) / "report.html")
    page.select_option("#kind", "memory")
    page.click(".finding > summary >> nth=0")
    assert "ow_load_integer(indices, n + 1)" in page.inner_text("pre mark >> nth=-1")


def test_markup_stays_text_and_thousands_of_findings_are_paged(cli, show):
    target = python_target("k.py", f"assert weight.is_floating_point(), {HOSTILE!r}")
    folder = fuzz(Path(), "--target", target, "--cases", 300)
    run, secret = read_run(folder), Path("secret.txt")
    secret.write_text("not part of the run")
    first = run["findings"][0] | {"op": HOSTILE, "trigger": HOSTILE, "test": "../secret.txt"}
    copies = [
        first | {"id": f"{n:08}", "group": f"{n}", "op": f"{HOSTILE}{n}"} for n in range(2000)
    ]
    (folder / "run.json").write_text(json.dumps(run | {"findings": copies, "target": HOSTILE}))
    assert cli("report", folder, "--format", "html", "--out", "all.html").code == 0
    assert "not part of the run" not in Path("all.html").read_text()

    page = show("all.html")
    assert (page.inner_text("#count"), page.locator(".finding").count()) == ("2,000 findings", 50)
    page.click(".more")
    assert page.locator(".finding").count() == 100
    page.goto(f"{page.url}#00001999")
    assert "<img src=x" in page.inner_text(".body")
    assert page.locator("img").count() == 0
    assert "owned'>\\x1b[2J" in page.title()
