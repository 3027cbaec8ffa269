// What each path gave, where an input lies in memory, and the source lines.

const PATH_NAMES = { reference: "float64 reference" };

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
  const place = (indices, at) => {
    const shown = indices.slice(0, 4).map((index) => `[${index}]`);
    return html(
      "span",
      indices.length ? {} : { class: "gap" },
      html("small", {}, at),
      shown.join("\n") || view.gap || "·",
      indices.length > 4 ? "\n…" : "",
    );
  };
  const hasGaps = view.gap && view.places.some((indices) => !indices.length);
  return [
    html(
      "p",
      { class: "quiet" },
      html("code", {}, view.name),
      ": each place in storage, with the elements that lie there.",
      hasGaps && ` The gaps hold ${view.gap}.`,
    ),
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
