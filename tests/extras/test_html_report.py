"""The report of real runs, in headless Chromium."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from opwitness.reports.formats.sharing import Redactor
from support import BAG, COMMAND, c_target, python_target, read_run, unary_target

pytestmark = pytest.mark.extras

HOSTILE = "</script><img src=x onerror=document.title='owned'>\x1b[2J<!--"

RELEASED = Path(__file__).parents[1] / "released"
ADD, NEG, RELU = "1ed67258", "1adbe5f7", "bca60f49"  # Its findings.
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 390, "height": 700}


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
    command = [*COMMAND, "fuzz", *map(str, arguments), "--seed", "1", "--jobs", "1"]
    command += ["--no-history", "--out", "run"]
    subprocess.run(command, cwd=folder, capture_output=True)
    return folder / "run"


def test_a_run_on_torch_by_keyboard(show, tmp_path):
    run = fuzz(tmp_path, BAG, "--target", "torch", "--cases", 1000)
    page = show(run / "report.html")
    findings = read_run(run)["findings"]
    assert page.inner_text("#count") == f"{len(findings)} findings"
    assert page.inner_text(".finding .kind >> nth=0") == findings[0]["kind"]

    page.keyboard.press("/")
    page.keyboard.type("fake int32 offsets wrong dtype")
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
    first = page.get_attribute(".finding >> nth=0", "data-id")
    issue = (run / "findings" / first / "issue.md").read_text()
    assert page.text_content(".file[open] pre") == Redactor().file(issue)
    assert page.locator("td .wrong").count() > 0 < page.locator("td .works").count()
    assert page.locator("td .wrong[data-cell$=strided]").count() == 0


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
        first | {"id": f"{n:08}", "causes": [f"{n}"], "op": f"{HOSTILE}{n}"} for n in range(2000)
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


@pytest.fixture
def nightly(cli):
    """The page of the release's run, with a finding of each state and priority."""
    shutil.copytree(RELEASED / "run", "run")
    run = read_run("run")
    add, neg, relu = sorted(run["findings"], key=lambda each: each["op"])
    worst = {"detail": "is 0.5; expected 1.0", "witness": "self = float32[4096]", "error": {}}
    add |= {"priority": "low", "priority_reason": "it needs a subnormal"}
    neg |= {"priority": "high", "priority_reason": "it is silently wrong", "worst": worst}
    neg |= {"history": "regressed", "former_ids": ["0ld1d"], "witness": "self = int64[1] {7}"}
    relu |= {"history": "known", "trigger": "needs a call that breaks `self-rank`"}
    fixed = {"id": "f1", "op": neg["op"], "path": "kernel", "kind": "crash", "trigger": "needs NaN"}
    Path("run/run.json").write_text(json.dumps(run | {"fixed": [fixed]}))
    assert cli("report", "run", "--out", "nightly.html").code == 0
    return "nightly.html"


def shows(page, *ids):
    listed = "[...document.querySelectorAll('#sections [data-id]')].map((e) => e.dataset.id)"
    for _ in range(50):  # The browser tells the page of a new address in a task of its own.
        if page.evaluate(listed) == list(ids):
            return
        page.evaluate("new Promise(requestAnimationFrame)")
    assert page.evaluate(listed) == list(ids)


def test_it_opens_on_the_date_the_changes_and_the_worst_finding(show, nightly):
    page = show(nightly)
    assert page.inner_text("#date") == "2026-12-29 11:23 UTC"
    assert page.get_attribute("#verdict", "class") == "failed"
    assert page.inner_text("#verdict").startswith(
        "The kernels under test (python:kernels.py) failed"
    )
    counts = page.locator("#changes a").all_text_contents()
    assert counts == ["1 new", "1 regressed", "1 fixed", "1 seen before"]
    shows(page, NEG, ADD, RELU, "f1")
    assert page.locator(".priority").all_inner_texts() == ["high", "low", "normal"]
    assert page.inner_text(".reason >> nth=0") == "It is silently wrong."
    marks = page.locator(f"[data-id='{RELU}'] .marks > *").all_text_contents()
    assert marks == ["seen before", "rejects-valid", "blocking"]
    assert "`" not in page.inner_text("#sections") and "self-rank" in page.inner_text("#sections")

    page.click(".finding > summary >> nth=0")
    witness, worst = (page.locator(each).bounding_box() for each in (".witness", ".worst"))
    assert witness["y"] == worst["y"] and "float32[4096]" in page.inner_text(".worst")
    assert "bug report" not in page.inner_text(".body")
    page.click("#changes [data-state=fixed]")
    shows(page, "f1")


def test_a_defect_that_a_contract_allows_is_apart_from_the_fixed(cli, show, nightly):
    run = read_run("run")
    allowed = [run["fixed"][0] | {"id": "a1"}]
    Path("run/run.json").write_text(json.dumps(run | {"allowed": allowed}))
    assert cli("report", "run", "--out", nightly).code == 0
    page = show(nightly)
    shows(page, NEG, ADD, RELU, "a1", "f1")
    page.click("#changes a:text('allowed by a contract')")
    shows(page, "a1")
    assert "Allowed by a contract" in page.inner_text("#sections")


def test_filters_live_in_the_address(show, nightly):
    page = show(nightly)
    page.select_option("#op", "aten.neg.default")
    shows(page, NEG, "f1")
    page.select_option("#status", "regressed")
    page.reload()
    shows(page, NEG)
    page.select_option("#priority", "low")
    assert "No finding matches" in page.inner_text("#notice")
    page.go_back()
    shows(page, NEG)
    assert page.input_value("#priority") == ""

    link = page.evaluate("document.querySelector('#link').href")
    assert link.endswith("#op=aten.neg.default&status=regressed")
    page.click("nav >> text=Support matrix")
    assert page.locator("tbody tr").count() == 1
    page.click("#clear")
    page.type("#search", "INT64")
    shows(page, NEG)
    page.go_back()
    shows(page, NEG, ADD, RELU, "f1")
    page.goto("about:blank")
    page.goto(link)
    shows(page, NEG)
    page.goto(link.replace("aten.neg", "aten.absent"))
    shows(page)


def test_a_link_opens_a_finding_or_says_that_there_is_none(show, nightly):
    page = show(nightly)
    address = page.url
    for name, opened in ((RELU, RELU), ("0ld1d", NEG)):
        page.goto(f"{address}#{name}")
        page.wait_for_selector(f"[data-id='{opened}'] .body")
        shows(page, opened)
    page.goto(f"{address}#100%gone")
    shows(page, NEG, ADD, RELU, "f1")
    assert page.inner_text("#notice") == "This report has no finding with the id 100%gone."


@pytest.mark.parametrize("viewport", [WIDE, NARROW])
def test_the_filters_never_cover_the_focused_row(show, cli, viewport):
    run = read_run(RELEASED / "run")
    copies = [run["findings"][0] | {"id": f"{n}", "group": f"{n}"} for n in range(30)]
    Path("run.json").write_text(json.dumps(run | {"findings": copies}))
    cli("report", ".", "--out", "long.html")
    page = show("long.html", viewport=viewport)
    page.focus(".finding > summary >> nth=-1")
    for _ in range(29):
        page.keyboard.press("Shift+Tab")
        row, bar = (page.locator(each).bounding_box() for each in (":focus", "#filters"))
        assert row["y"] >= bar["y"] + bar["height"]


def test_the_matrix_and_the_memory_of_a_real_run(show, cli):
    target = unary_target(
        "if x.dtype == torch.int32 and x.dim() == 1 and x.numel() > 1:\n"
        "    y = ~x.as_strided(x.shape, (min(x.stride(0), 1),))",
        op="bitwise_not",
    )
    cli("fuzz", "--target", target, "--cases", 4000, "--seed", 1, "--jobs", 1, "--out", "run")
    page = show("run/report.html", viewport=WIDE)

    def state(cell):
        return page.get_attribute(f"[data-cell='{cell}']", "class").removeprefix("mark ")

    assert (state("int32 contiguous"), state("int32 strided")) == ("works", "wrong")
    assert (state("float32 contiguous"), page.locator("td .mark").count()) == ("illegal", 48)
    overflows = "e => e.scrollWidth > e.clientWidth"
    assert not any(page.eval_on_selector(each, overflows) for each in ("html", ".scroll"))

    page.set_viewport_size(NARROW)
    before = page.locator("tbody th").bounding_box()["x"]
    assert page.eval_on_selector(".scroll", "e => (e.scrollLeft = 500, e.scrollLeft)") == 500
    assert page.locator("tbody th").bounding_box()["x"] == before
    assert not page.eval_on_selector("html", overflows)

    page.click("[data-cell='int32 strided']")
    assert page.inner_text(".storage .gap >> nth=0").split()[-1] == "0"
    assert "The gaps hold 0." in page.inner_text(".body")
