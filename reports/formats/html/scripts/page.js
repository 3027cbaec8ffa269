// The head of the page, and what the reader's actions do.

function showHead() {
  document.title = `opwitness on ${data.target}`;
  $("#target").textContent = data.target;
  $("#date").textContent = data.date;
  $("#verdict").textContent = data.verdict;
  $("#verdict").className = data.tone;
  $("#comparison").textContent = data.comparison ?? "";
  $("#summary").textContent = data.summary;
  const tile = (name, count, view) =>
    html(
      "a",
      { href: addressOf(view), "data-state": name, class: count ? "" : "none" },
      html("strong", {}, number(count)),
      " ",
      name,
    );
  const countIn = (code) => every.filter((finding) => finding.code === code).length;
  const [references, pytorchs] = ["reference", "pytorch"].map(countIn);
  for (const [status, count] of Object.entries(data.changes)) {
    const isOfThisRun = !data.earlierStates.includes(status);
    const code = references + pytorchs && isOfThisRun ? "target" : "";
    $("#changes").append(tile(status, count, { status, code }));
  }
  if (references)
    $("#changes").append(tile("in your reference", references, { code: "reference" }));
  if (pytorchs) $("#changes").append(tile("in PyTorch itself", pytorchs, { code: "pytorch" }));
}

function showMissedLines() {
  $("#missed").hidden = !data.reached;
  $("#missed").append(
    html("p", {}, data.reached),
    data.missed.length ? html("p", {}, "These lines were never reached:") : "",
    data.missed.length ? block(data.missed.join("\n")) : "",
  );
}

function showLearned() {
  $("#learned").hidden = !data.learned.length;
  $("#learned").append(block(data.learned.join("\n")));
}

function showContracts() {
  const termView = ([term, effect]) => html("li", {}, html("code", {}, term), `: ${effect}.`);
  $("#contracts").hidden = !data.contracts.length;
  for (const [ops, reason, terms] of data.contracts)
    $("#contracts").append(
      html("p", {}, html("strong", {}, ops), reason && `: ${reason}`),
      html("ul", {}, terms.map(termView)),
    );
}

let drawn = {};

// A move between sections leaves open findings open.
function show(view) {
  const filters = JSON.stringify([...FILTERS, "id"].map((name) => view[name] || ""));
  const op = view.op || "";
  if (filters !== drawn.filters) showFindings(view);
  if (op !== drawn.op) showMatrix(view);
  drawn = { filters, op };
  for (const link of document.querySelectorAll("nav a"))
    link.href = addressOf({ ...view, at: link.dataset.at });
}

function followAddress() {
  const view = currentView();
  fillForm(view);
  show(view);
  const section = SECTIONS.includes(view.at) ? view.at : view.id && "findings";
  if (section) $(`#${section}`).scrollIntoView();
}

function followForm(isTyping) {
  recordForm(isTyping);
  show(viewInForm());
}

function switchTheme() {
  const style = document.documentElement.style;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

$("#filters").addEventListener("input", (event) => followForm(event.target.id === "search"));
$("#filters").addEventListener("submit", (event) => event.preventDefault());
$("#clear").addEventListener("click", () => {
  fillForm({});
  followForm(false);
  $("#search").focus();
});
$("#theme").addEventListener("click", switchTheme);
// The address does not change when a link is followed twice.
$("nav").addEventListener("click", ({ target }) => {
  if (target.href === location.href) followAddress();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  $("#search").focus();
});
addEventListener("hashchange", followAddress);
// Rows keep clear of the bar by its height, which changes as it wraps.
new ResizeObserver(() =>
  $("#findings").style.setProperty("--bar", `${$("#filters").offsetHeight}px`),
).observe($("#filters"));
// A browser does not scroll to a focused element that only the bar covers.
$("#sections").addEventListener("focusin", ({ target }) => {
  const isCovered = target.getBoundingClientRect().top < $("#filters").getBoundingClientRect().bottom;
  if (isCovered && target.matches(":focus-visible")) target.scrollIntoView();
});

showHead();
offerChoices();
showMatrixKey();
showTime();
showContracts();
showMissedLines();
showLearned();
followAddress();
