// The findings that the view asks for.

const PAGE = 50;
const listed = [...every, ...data.earlier];

function searchedText(item) {
  const { id, op, path, kind, state, priority, reason, title, detail, witness, log } = item;
  const more = [item.flaky, item.diagnosis, item.worst?.detail, item.worst?.witness];
  const texts = [id, op, path, kind, state, priority, reason, title, detail, witness, log, more];
  return texts.flat(2).join(" ").toLowerCase();
}

function matcher(view) {
  const terms = (view.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const { op, status: state, priority, kind, path, code } = view;
  const wanted = Object.entries({ op, state, priority, kind, path, code });
  return (item) =>
    wanted.every(([name, value]) => !value || item[name] === value) &&
    (item.blocking || !view.blocking) &&
    terms.every((term) => (item.text ??= searchedText(item)).includes(term));
}

function showPage(list, items, toView, from) {
  const views = items.slice(from, from + PAGE).map(toView);
  list.append(...views);
  const left = items.length - from - PAGE;
  if (left <= 0) return views[0];
  const more = button(`Show ${Math.min(left, PAGE)} more of ${number(left)}`, () => {
    more.remove();
    showPage(list, items, toView, from + PAGE)
      .querySelector("summary, a")
      .focus();
  });
  more.className = "more";
  list.after(more);
  return views[0];
}

function sectionView(title, items, toView) {
  if (!items.length) return "";
  const list = html("div", { class: "list" });
  const total = items.flat().length;
  const count = total === items.length ? total : `${total} in ${plural(items.length, "group")}`;
  const heading = html("h2", {}, title, " ", html("span", { class: "quiet" }, count));
  const section = html("section", {}, heading, list);
  showPage(section.lastChild, items, toView, 0);
  return section;
}

function showNotice(text) {
  const link = html("a", { href: addressOf({ at: "findings" }) }, "Show all findings");
  $("#notice").replaceChildren(...(text ? [text, " ", link] : []));
}

function showFindings(view) {
  const named =
    listed.find((each) => each.id === view.id) ??
    every.find((each) => each.formerIds.includes(view.id));
  const isShown = named ? (item) => item === named : matcher(view);
  const sections = data.sections.map(({ title, groups }) => {
    const kept = groups.map((group) => group.filter(isShown)).filter((group) => group.length);
    return sectionView(title, kept, findingView);
  });
  const earlier = data.earlierStates.map((state) => {
    const kept = data.earlier.filter((each) => each.state === state && isShown(each));
    return sectionView(capitalized(state), kept, earlierView);
  });
  // What became of the code under test matters more than PyTorch's own defects.
  const own = data.sections.filter(({ groups }) => groups[0][0].code === "target").length;
  sections.splice(own, 0, ...earlier);
  $("#sections").replaceChildren(...sections);

  const shown = listed.filter(isShown).length;
  const total = plural(listed.length, "finding");
  $("#count").value = shown === listed.length ? total : `${number(shown)} of ${total}`;
  const isFiltered = FILTERS.some((name) => view[name]);
  $("#clear").hidden = $("#link").hidden = !isFiltered;
  $("#link").href = addressOf({ ...view, at: "" });

  $("#notice").replaceChildren();
  if (named) showNotice(listed.length > 1 && "This link is to one finding.");
  else if (view.id) $("#notice").append(`This report has no finding with the id ${view.id}.`);
  else if (isFiltered && !shown) showNotice("No finding matches these filters.");
  if (named && $(".finding")) $(".finding").open = true;
}

function offerChoices() {
  const present = (name) => [...new Set(listed.map((item) => item[name]))].sort();
  const choices = {
    op: present("op"),
    status: data.states.filter((state) => present("state").includes(state)),
    priority: data.priorities,
    kind: present("kind"),
    path: present("path"),
  };
  for (const [name, values] of Object.entries(choices))
    $(`#${name}`).append(...values.map((value) => new Option(value, value)));
}
