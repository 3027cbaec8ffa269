// Findings over time.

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
