// The support matrix: a row for each op, a column for each dtype, and a mark for each layout.

const matrix = data.matrix;
const MATRIX_PAGE = 40;
const SIGNS = { wrong: "×", flagged: "!", refused: "–" };

const shortDtype = (dtype) =>
  dtype
    .replace(/^float8_(e\dm\d)(.*)/, "$1\n$2")
    .replace("float", "f")
    .replace("complex", "c")
    .replace(/^(u|i)i?nt/, "$1");

const markView = (state, attributes = {}) =>
  html("span", { class: `mark ${state}`, ...attributes }, SIGNS[state]);

function cellView(row, dtype) {
  const marks = matrix.layouts.map((layout) => {
    const key = `${dtype} ${layout}`;
    const [state, works, wrong, refused, ids] = row.cells[key] ?? ["untried"];
    const counts = Object.entries({ right: works, wrong, refused })
      .filter(([, count]) => count)
      .map(([name, count]) => `${number(count)} ${name}`);
    const facts = [matrix.meanings[state], counts.join(", "), ids?.join(", ")];
    const label = `${key}: ${facts.filter(Boolean).join("; ")}`;
    const mark = markView(state, { title: label, role: "img", "data-cell": key });
    if (!ids?.length) return mark;
    const view = ids.length === 1 ? { id: ids[0] } : { op: row.op, at: "findings" };
    return html("a", { href: addressOf(view) }, mark);
  });
  return html("td", {}, html("div", {}, marks));
}

function rowView(row) {
  // A long name breaks after its dots and underscores.
  const name = row.op.split(/(?<=[a-z][._])(?!\.)/).map((part) => [part, html("wbr")]);
  const note = !row.compared && html("small", {}, "nothing compared");
  return html(
    "tr",
    { "data-op": row.op },
    html("th", { scope: "row" }, name, note),
    matrix.dtypes.map((dtype) => cellView(row, dtype)),
  );
}

function showMatrix(view, most = MATRIX_PAGE) {
  const rows = matrix.rows.filter((row) => !view.op || row.op === view.op);
  $("#support tbody").replaceChildren(...rows.slice(0, most).map(rowView));
  const more = button(`Show all ${number(rows.length)} ops`, () => {
    showMatrix(view, rows.length);
    $("#support .scroll").focus({ preventScroll: true });
  });
  $("#more-ops").replaceChildren(rows.length > most ? more : "");
}

function showMatrixKey() {
  const heading = (dtype) =>
    html("th", { scope: "col" }, html("abbr", { title: dtype }, shortDtype(dtype)));
  $("#support thead tr").append(...matrix.dtypes.map(heading));
  $("#about-support").textContent =
    `${matrix.about} Each dtype has three marks: ${matrix.layouts.join(", ")}. ` +
    "Ops with findings come first.";
  const entry = ([state, meaning]) => html("li", {}, markView(state), meaning);
  $("#legend").append(...Object.entries(matrix.meanings).map(entry));
}
