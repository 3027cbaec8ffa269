// One finding: its row in the list, and what opens below it.

const stateBadge = (state) => html("span", { class: "state", "data-state": state }, state);
const findingLink = (id) => html("a", { href: addressOf({ id }), class: "id" }, id);

function fileView([name, text]) {
  return disclosure({ class: "file" }, name, () => html("div", {}, block(text)));
}

function filesView(finding) {
  const texts = Object.entries(finding.files).map(([name, lines]) => [
    name,
    lines.map((at) => data.lines[at]).join("\n"),
  ]);
  if (!texts.length) return [];
  const note =
    "This page leaves out absolute paths and the values of defines. " +
    "The files in the run's folder have them.";
  const buttons = texts.map(([name, text]) => copyButton(name, text));
  return [
    html("div", { class: "actions" }, buttons),
    ...texts.map(fileView),
    html("p", { class: "quiet small" }, note),
  ];
}

function casesView(finding) {
  const view = (name, title, { detail, witness }) =>
    html(
      "div",
      { class: name },
      html("h3", {}, title),
      html("p", { class: "detail" }, prose(detail)),
      witness && block(witness),
    );
  return html(
    "div",
    { class: "cases" },
    view("witness", "Witness", finding),
    finding.worst && view("worst", finding.worst.heading, finding.worst),
  );
}

function offerView({ offer }) {
  return offer && [block(offer), html("div", { class: "actions" }, copyButton("contract", offer))];
}

function findingBody(finding, others) {
  const evidence = finding.evidence ?? { paths: [], memory: [], source: [] };
  const facts = [finding.trigger, ...finding.diagnosis]
    .filter(Boolean)
    .map((each) => `It ${each}.`.replace(/^It not/, "It is not"));
  const seen = finding.firstSeen && `, first seen on ${finding.firstSeen.slice(0, 10)}`;
  const paths = evidence.paths.map(pathView);
  const log = finding.log ? [block(finding.log)] : [];
  const alike = others.map((other) => findingView([other]));
  return html(
    "div",
    { class: "body" },
    html("p", {}, prose(facts.join(" "))),
    html("p", { class: "quiet small" }, "Finding ", findingLink(finding.id), seen),
    casesView(finding),
    titled(data.offerHeading, offerView(finding)),
    titled("Results", paths.length && html("div", { class: "paths" }, paths)),
    titled("In memory", evidence.memory.flatMap(memoryView)),
    titled("Stack and log", [...log, ...evidence.source.flatMap(excerptView)]),
    titled("Reproduce and report", filesView(finding)),
    titled("With the same cause", alike.length && html("div", { class: "list" }, alike)),
  );
}

function findingView([finding, ...others]) {
  const notes = [
    finding.blocking && "blocking",
    finding.flaky,
    others.length > 0 && `${others.length} more alike`,
  ];
  const summary = [
    html("span", { class: `priority ${finding.priority}` }, finding.priority),
    html(
      "span",
      { class: "words" },
      html("span", { class: "title" }, prose(finding.title)),
      html("span", { class: "reason" }, prose(`${capitalized(finding.reason)}.`)),
    ),
    html(
      "span",
      { class: "marks" },
      stateBadge(finding.state),
      html("span", { class: "kind" }, finding.kind),
      notes.map((note) => note && html("span", {}, note)),
    ),
  ];
  return disclosure({ class: "finding", "data-id": finding.id }, summary, () =>
    findingBody(finding, others),
  );
}

// A defect of an earlier run, which is now fixed, allowed or still open.
function earlierView(defect) {
  return html(
    "div",
    { class: "earlier", "data-id": defect.id },
    html(
      "span",
      { class: "words" },
      html("span", { class: "title" }, prose(defect.title)),
      defect.reason && html("span", { class: "reason" }, `${capitalized(defect.reason)}.`),
    ),
    html("span", { class: "marks" }, stateBadge(defect.state), findingLink(defect.id)),
  );
}
