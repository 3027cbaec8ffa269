"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (selector) => document.querySelector(selector);
const PAGE = 50;
const TONES = {
  memory: "grave",
  value: "grave",
  unwritten: "grave",
  stateful: "grave",
  "mutates-input": "grave",
  crash: "serious",
  hang: "serious",
};
const PATH_NAMES = { reference: "float64 reference" };
const every = data.sections.flatMap((section) => section.groups.flat());
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Children that are strings become text nodes, which is what keeps a kernel's words from being markup.
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const block = (...content) => html("pre", { tabindex: 0 }, ...content);
const titled = (title, content) =>
  content?.length === 0 || !content ? [] : [html("h3", {}, title), content].flat();

function button(label, action) {
  const element = html("button", { type: "button" }, label);
  element.addEventListener("click", () => action(element));
  return element;
}

// The body is built when it is first opened, so that thousands of findings cost nothing.
function disclosure(attributes, summary, body) {
  const element = html("details", attributes, html("summary", {}, summary));
  element.addEventListener("toggle", () => element.append(body()), { once: true });
  return element;
}

function copyButton(name, text) {
  return button(`Copy ${name}`, async (element) => {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // A page from a file, or over plain HTTP, may not be given the clipboard.
      const field = document.body.appendChild(html("textarea", {}, text));
      field.select();
      document.execCommand("copy");
      field.remove();
      element.focus();
    }
    element.textContent = "Copied";
    setTimeout(() => (element.textContent = `Copy ${name}`), 1500);
  });
}

function outputView(output) {
  const field = (aspect, text) => html(output.wrong.includes(aspect) ? "mark" : "span", {}, text);
  const metadata = [
    `${output.name}: `,
    field("dtype", output.dtype),
    " ",
    field("shape", `[${output.shape.join(", ")}]`),
    " ",
    field("stride", `strides [${output.strides.join(", ")}]`),
  ];
  const cells = output.values.map((value, at) =>
    html(output.differing.includes(at) ? "mark" : "span", {}, value),
  );
  const isCut =
    cells.length && output.first + cells.length < output.shape.reduce((a, b) => a * b, 1);
  return [
    html("div", { class: "metadata" }, metadata),
    html(
      "div",
      { class: "cells" },
      cells.length && output.first ? "…" : "",
      cells,
      isCut ? "…" : "",
    ),
  ];
}

function pathView(path) {
  const status =
    path.status === "ok"
      ? ""
      : html("p", {}, `${path.status}${path.message && ": "}${path.message}`);
  const name = html(
    "strong",
    {},
    PATH_NAMES[path.path] ?? path.path,
    path.is_blamed ? " (at fault)" : "",
  );
  return html(
    "div",
    { class: path.is_blamed ? "path blamed" : "path" },
    name,
    status,
    path.outputs.map(outputView),
  );
}

function memoryView(view) {
  const place = (indices, at) =>
    html(
      "span",
      indices.length ? {} : { class: "gap" },
      html("small", {}, at),
      indices
        .slice(0, 4)
        .map((index) => `[${index}]`)
        .join("\n") || "·",
      indices.length > 4 ? "\n…" : "",
    );
  const label = `${view.name}: each place in storage, with the elements that lie there`;
  return [
    html("p", { class: "quiet" }, label),
    html("div", { class: "cells storage" }, view.places.map(place), view.is_cut_short ? "…" : ""),
  ];
}

function excerptView(excerpt) {
  const line = (text, at) =>
    html(
      excerpt.first + at === excerpt.marked ? "mark" : "span",
      {},
      `${String(excerpt.first + at).padStart(5)}  ${text}\n`,
    );
  return [html("p", { class: "quiet" }, excerpt.place), block(excerpt.lines.map(line))];
}

function bugReport(finding, files) {
  const name = ["repro.cpp", "repro.py", "case.json"].find((each) => each in files);
  const fenced = (text) => {
    const fence = "`".repeat(
      (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), 3),
    );
    return `${fence}\n${text.trimEnd()}\n${fence}`;
  };
  const facts = [
    finding.detail,
    finding.trigger,
    ...finding.diagnosis,
    "",
    finding.witness,
    finding.log,
  ].join("\n");
  return [
    finding.title,
    fenced(facts),
    "### To reproduce",
    fenced(files[name] ?? ""),
    "### Versions",
    data.setting,
  ].join("\n\n");
}

function fileView([name, text]) {
  return disclosure({ class: "file" }, name, () => html("div", {}, block(text)));
}

function findingBody(finding, others) {
  const evidence = finding.evidence ?? { paths: [], memory: [], source: [] };
  const files = Object.fromEntries(
    Object.entries(finding.files).map(([name, lines]) => [
      name,
      lines.map((at) => data.lines[at]).join("\n"),
    ]),
  );
  const texts = Object.entries({ ...files, "bug report": bugReport(finding, files) });
  const facts = [
    `It ${finding.trigger}.`.replace("It not", "It is not"),
    ...finding.diagnosis.map((each) => `It ${each}.`),
  ];
  const seen = finding.firstSeen ? `, first seen on ${finding.firstSeen.slice(0, 10)}` : "";
  return html(
    "div",
    { class: "body" },
    html("p", {}, html("strong", {}, finding.detail)),
    html(
      "p",
      {},
      facts.join(" "),
      " ",
      html("a", { href: `#${encodeURIComponent(finding.id)}`, class: "quiet" }, finding.id),
      html("span", { class: "quiet" }, seen),
    ),
    titled("Witness", block(finding.witness)),
    titled(
      "Results",
      (evidence.paths.length && html("div", { class: "paths" }, evidence.paths.map(pathView))) ||
        null,
    ),
    titled("In memory", evidence.memory.flatMap(memoryView)),
    titled(
      "Stack and log",
      [finding.log && block(finding.log), ...evidence.source.flatMap(excerptView)].filter(Boolean),
    ),
    titled("Reproduce and report", [
      html(
        "div",
        { class: "actions" },
        texts.map(([name, text]) => copyButton(name, text)),
      ),
      ...texts.map(fileView),
      html(
        "p",
        { class: "quiet" },
        "This page leaves out absolute paths and the values of defines. " +
          "The files in the run's folder have them.",
      ),
    ]),
    titled(
      "With the same cause",
      others.map((other) => findingView([other])),
    ),
  );
}

function findingView([finding, ...others]) {
  const notes = [
    finding.blocking && "blocking",
    finding.marks,
    others.length && `${others.length} more alike`,
  ].filter(Boolean);
  const summary = [
    html("span", { class: `kind ${TONES[finding.kind] ?? ""}` }, finding.kind),
    html("span", {}, finding.title),
    html("span", { class: "quiet" }, notes.join(", ")),
  ];
  return disclosure({ class: "finding", "data-id": finding.id }, summary, () =>
    findingBody(finding, others),
  );
}

function showPage(list, groups, from) {
  const views = groups.slice(from, from + PAGE).map(findingView);
  list.append(...views);
  const left = groups.length - from - PAGE;
  if (left <= 0) return views[0];
  const more = button(`Show ${Math.min(left, PAGE)} more of ${left}`, () => {
    more.remove();
    showPage(list, groups, from + PAGE).firstChild.focus();
  });
  more.className = "more";
  list.append(more);
  return views[0];
}

const searched = () => $("#search").value.toLowerCase().split(/\s+/).filter(Boolean);

function matches(finding, terms) {
  finding.text ??= [
    finding.id,
    finding.op,
    finding.kind,
    finding.title,
    finding.detail,
    finding.marks,
    finding.log,
    ...finding.diagnosis,
  ]
    .join(" ")
    .toLowerCase();
  const isChosen = ["kind", "path"].every((name) =>
    [finding[name], ""].includes($(`#${name}`).value),
  );
  return (
    isChosen &&
    (finding.blocking || !$("#blocking").checked) &&
    terms.every((term) => finding.text.includes(term))
  );
}

function showFindings() {
  const terms = searched();
  let shown = 0;
  const sections = data.sections.map(({ title, groups }) => {
    const kept = groups
      .map((group) => group.filter((finding) => matches(finding, terms)))
      .filter((group) => group.length);
    if (!kept.length) return null;
    shown += kept.flat().length;
    const section = html(
      "section",
      {},
      html("h2", {}, title, " ", html("span", { class: "quiet" }, kept.length)),
    );
    showPage(section, kept, 0);
    return section;
  });
  $("#findings").replaceChildren(...sections.filter(Boolean));
  $("#count").value =
    shown === every.length
      ? plural(shown, "finding")
      : `${shown} of ${plural(every.length, "finding")}`;
}

function showSupport() {
  const rows = Object.entries(data.support);
  const columns = ["dtype", "layout"].flatMap((by) =>
    [...new Set(rows.flatMap(([, row]) => Object.keys(row[by])))].sort().map((name) => [by, name]),
  );
  const cell = (support) => {
    if (!support) return html("td");
    const title = `${support.works} right, ${support.wrong} wrong, ${support.refused} refused`;
    if (support.wrong) return html("td", { class: "wrong", title }, "!");
    if (!support.works) return html("td", { class: "refused", title }, "no");
    return html(
      "td",
      {
        class: "works",
        title,
        style: `--heat: ${Math.min(10 + 11 * Math.log10(support.works), 60)}%`,
      },
      support.works,
    );
  };
  const row = ([op, counts]) =>
    html(
      "tr",
      {},
      html(
        "th",
        { scope: "row" },
        op,
        counts.compared ? "" : html("mark", {}, " nothing compared"),
      ),
      columns.map(([by, name]) => cell(counts[by][name])),
    );
  const heading = html(
    "tr",
    {},
    html("th", {}, "op"),
    columns.map(([, name]) => html("th", { scope: "col" }, name)),
  );
  $("#support table").replaceChildren(
    html("thead", {}, heading),
    html("tbody", {}, rows.map(row)),
  );
}

function showMissedLines() {
  $("#missed").hidden = !data.reached;
  $("#missed").append(
    html("p", {}, data.reached),
    data.missed.length ? html("p", {}, "These lines were never reached:") : "",
    data.missed.length ? block(data.missed.join("\n")) : "",
  );
}

function chart(caption, top, [left, right], marks) {
  const axes = [
    svg("path", { class: "axis", d: "M50 10V130H550" }),
    svg("text", { x: 44, y: 18, "text-anchor": "end" }, top),
    svg("text", { x: 44, y: 132, "text-anchor": "end" }, 0),
  ];
  const ends = [
    svg("text", { x: 50, y: 148 }, left),
    svg("text", { x: 550, y: 148, "text-anchor": "end" }, right),
  ];
  return html(
    "figure",
    {},
    svg("svg", { viewBox: "0 0 560 155", role: "img", "aria-label": caption }, axes, ends, marks),
    html("figcaption", { class: "quiet" }, caption),
  );
}

function showTime() {
  const times = every.map((finding) => finding.seconds).sort((a, b) => a - b);
  const span = Math.max(data.seconds, times.at(-1) ?? 0, 1);
  const steps = times.map(
    (seconds, at) => `H${50 + (500 * seconds) / span}V${130 - (120 * (at + 1)) / times.length}`,
  );
  const curve = svg("path", { class: "curve", d: `M50 130${steps.join("")}H550` });
  $("#time").append(
    chart(
      "In this run. A curve that still rises calls for a longer one.",
      times.length,
      ["0 s", `${Math.round(span)} s`],
      [curve],
    ),
  );
  if (!data.nights.length) return;
  const top = Math.max(...data.nights.map((night) => night.open), 1);
  const width = 500 / Math.max(data.nights.length, 10);
  const bars = data.nights.map((night, at) => {
    const bar = (kind, count) =>
      svg("rect", {
        class: kind,
        x: 52 + at * width,
        width: width * 0.8,
        y: 130 - (120 * night.open) / top,
        height: (120 * count) / top,
      });
    return svg(
      "g",
      {},
      svg(
        "title",
        {},
        `${night.started}: ${night.open} open, ${night.new} new, ${night.fixed} fixed`,
      ),
      bar("old", night.open),
      bar("new", night.new),
    );
  });
  $("#time").append(
    chart(
      "Open after each run, with the new ones in red.",
      top,
      [data.nights[0], data.nights.at(-1)].map((night) => night.started.slice(0, 10)),
      bars,
    ),
  );
}

function followLink() {
  const finding = every.find((each) => `#${encodeURIComponent(each.id)}` === location.hash);
  if (!finding) return;
  $("#filters").reset();
  $("#search").value = finding.id;
  showFindings();
  $(".finding").open = true;
}

document.title = $("#heading").textContent = `opwitness on ${data.target}`;
$("#verdict").textContent = data.verdict;
$("#summary").textContent = [data.summary, data.comparison].filter(Boolean).join(" ");
for (const name of ["kind", "path"])
  $(`#${name}`).append(
    ...[...new Set(every.map((finding) => finding[name]))].map((value) =>
      html("option", {}, value),
    ),
  );
for (const name of ["open", "fixed"]) {
  $(`#${name}`).hidden = !data[name].length;
  $(`#${name} ul`).append(...data[name].map((line) => html("li", {}, line)));
}
$("#filters").addEventListener("input", showFindings);
$("#filters").addEventListener("submit", (event) => event.preventDefault());
$("#theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  $("#search").focus();
});
addEventListener("hashchange", followLink);
showFindings();
showTime();
showSupport();
showMissedLines();
followLink();
