// The view that the address holds, as in `#op=aten.add.Tensor&status=new`. It is all in the
// fragment, which a page from a file may change. A bare `#ID` stands for `#id=ID`.

const FILTERS = ["q", "op", "status", "priority", "kind", "path", "code", "blocking"];
const SECTIONS = ["findings", "support", "time", "missed"];

function currentView() {
  const fragment = location.hash.slice(1);
  if (fragment.includes("=")) return Object.fromEntries(new URLSearchParams(fragment));
  const word = new URLSearchParams(`word=${fragment}`).get("word");
  return SECTIONS.includes(word) ? { at: word } : { id: word };
}

function addressOf(view) {
  const given = Object.entries(view).filter(([, value]) => value);
  const isOneFinding = given.length === 1 && view.id;
  return `#${isOneFinding ? encodeURIComponent(view.id) : new URLSearchParams(given)}`;
}

function viewInForm() {
  const fields = new FormData($("#filters"));
  return Object.fromEntries(FILTERS.map((name) => [name, fields.get(name) ?? ""]));
}

function fillForm(view) {
  for (const name of FILTERS) {
    const field = $("#filters").elements[name];
    const value = view[name] ?? "";
    // A link from another run may name what this one lacks, and must not then show everything.
    if (field.options && ![...field.options].some((option) => option.value === value))
      field.append(new Option(value, value));
    if (field.type === "checkbox") field.checked = Boolean(value);
    else if (field.value !== value) field.value = value;
  }
}

// Back undoes a whole search, and not each of its letters.
function recordForm(isTyping) {
  const replaces = isTyping && history.state?.isTyping;
  history[replaces ? "replaceState" : "pushState"]({ isTyping }, "", addressOf(viewInForm()));
}
