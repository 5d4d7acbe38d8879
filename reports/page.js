"use strict";
// The filters and the order are kept in the address, so that a view can be linked to.
const cases = JSON.parse(document.getElementById("data").textContent);
const PAGE = 100;
const MARKS = { failed: "✗", passed: "✓", skipped: "–" };
const LEVELS = ["0", "½", "1", "2", "4", "8", "32", "256", "4k", "NaN"];
const FIRST_BAD = 5;
// Darker is worse, so that no figure needs colour.
const SHADES = ["#fafafa", "#f0f0f0", "#e2e2e2", "#d0d0d0", "#b8b8b8",
  "#d9534f", "#b02a2a", "#801515", "#4d0808", "#000"];

const number = (x) => (x === "inf" ? Infinity : x === "-inf" ? -Infinity : Number(x));
const short = (x, digits = 3) => (typeof x === "string" ? x : String(+x.toPrecision(digits)));

// Strings among the children become text, never markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const canvas = (width, height, label) =>
  svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label });
const label = (x, y, text, anchor = "middle") =>
  svg("text", { x, y, "text-anchor": anchor }, String(text));
const line = (x1, y1, x2, y2, more = {}) => svg("line", { x1, y1, x2, y2, stroke: "#ddd", ...more });

for (const one of cases) {
  const keys = Object.fromEntries(one.id.split(",").map((pair) => pair.split("=")));
  one.length = Number(keys.skv ?? keys.sq);
  one.headroom = 1 / number(one.used);
  one.words = `${one.title}, ${one.id}, ${one.group} ${one.reason} ${one.cause}`.toLowerCase();
}

function plot(shown) {
  const [width, height, left, bottom] = [520, 270, 46, 232];
  const figure = canvas(width, height, "Headroom of each case against its number of keys");
  const octaves = Math.max(4, Math.ceil(Math.log2(cases.reduce((n, c) => Math.max(n, c.length), 1))));
  const x = (length) => left + 8 + (Math.log2(length) / octaves) * (width - left - 30);
  const y = (room) => bottom - 6 - (Math.min(Math.max(Math.log10(room), -3), 2) + 3) * 43;
  ["≤0.001", "0.01", "0.1", "1", "10", "≥100"].forEach((text, n) => {
    const level = y(10 ** (n - 3));
    figure.append(line(left, level, width, level, n === 3 ? { stroke: "#111" } : {}),
      label(left - 4, level + 4, text, "end"));
  });
  for (let n = 0; n <= octaves; n += octaves > 10 ? 2 : 1)
    figure.append(label(x(2 ** n), bottom + 14, 2 ** n));
  figure.append(label(width / 2, height - 6, "keys"), label(width, y(1) + 13, "limit", "end"));
  // One path for each kind of mark, with each place once, stays quick at any number of cases.
  const [dots, crosses] = [new Set(), new Set()];
  for (const one of shown.filter((c) => !Number.isNaN(c.headroom))) {
    const [a, b] = [Math.round(x(one.length)), Math.round(y(one.headroom))];
    if (one.status === "passed") dots.add(`M${a - 2} ${b}a2 2 0 1 0 4 0a2 2 0 1 0-4 0`);
    else if (one.status === "failed") crosses.add(`M${a - 3} ${b - 3}l6 6m0-6l-6 6`);
  }
  figure.append(svg("path", { d: [...dots].join(""), fill: "none", stroke: "#14601a" }),
    svg("path", { d: [...crosses].join(""), stroke: "#a8001c", "stroke-width": 1.5 }));
  document.getElementById("plot").replaceChildren(figure, html("p", { class: "key" },
    "○ passed, × failed. Headroom is how many times larger the error could be before the nearest " +
    "gate fails. The plot follows the filters below."));
}

function heatMap(picture) {
  const [batch, heads, length] = picture.shape;
  const bands = picture.cells.length, columns = picture.cells[0].length;
  const [left, top, across, down] = [52, 14, 448, Math.min(22, 176 / bands)];
  const bottom = top + bands * down, step = across / columns;
  const figure = canvas(left + across + 14, bottom + 32, "The largest |z| by head and position");
  picture.cells.forEach((cells, band) => {
    const head = Math.ceil((band * batch * heads) / bands);
    const name = (batch > 1 ? `b${Math.floor(head / heads)} ` : "") + `h${head % heads}`;
    figure.append(label(left - 4, top + (band + 0.5) * down + 4, name, "end"));
    [...cells].forEach((level, column) => {
      if (level === " ") return;
      const from = Math.ceil((column * length) / columns);
      figure.append(svg("rect", { x: left + column * step, y: top + band * down, width: step + 0.3,
        height: down - 1, fill: SHADES[level] },
      svg("title", {}, `${name}, from ${from}: |z| reaches ${LEVELS[level]}`)));
    });
  });
  figure.append(svg("rect", { x: left, y: top, width: across, height: bottom - top, fill: "none",
    stroke: "#777" }));
  for (const edge of picture.edges ?? []) {
    const at = left + (edge / length) * across;
    figure.append(line(at, top, at, bottom, { stroke: "#fff", "stroke-width": 3 }),
      line(at, 2, at, bottom + 3, { stroke: "#000", "stroke-dasharray": "3 2", class: "edge" }));
  }
  for (const at of new Set([0, 1, 2, 3, 4].map((n) => Math.round((n * length) / 4))))
    figure.append(label(left + (at / length) * across, bottom + 14, at));
  figure.append(label(left + across / 2, bottom + 28,
    `${picture.tokens}${picture.edges?.length ? "; dashed lines are shard edges" : ""}`));
  return figure;
}

// Its bars are also the key to the heat map's shades.
function histogram(counts) {
  const figure = canvas(330, 116, "How many elements have each size of z");
  const most = Math.log10(Math.max(...counts) + 1);
  counts.forEach((count, level) => {
    const [x, height] = [6 + level * 32, (68 * Math.log10(count + 1)) / most];
    figure.append(svg("rect", { x, y: 84 - height, width: 30, height: height + 3, fill: SHADES[level],
      stroke: "#777" }), label(x + 15, 80 - height, count > 9999 ? `${short(count / 1e3, 2)}k` : count),
    label(level < 9 ? x : x + 15, 99, LEVELS[level]));
  });
  const limit = 5 + FIRST_BAD * 32;
  figure.append(line(limit, 0, limit, 88, { stroke: "#000" }),
    label(165, 113, "|z|; the limit is 8, and heights are logarithmic"));
  return figure;
}

function worstTable(elements) {
  const cell = (text) => html("td", { class: "number" }, text);
  return html("table", { class: "worst" },
    html("tr", {}, ["element", "got", "expected", "z"].map((name) => html("th", {}, name))),
    elements.map(([index, got, expected, z]) => html("tr", {},
      html("td", {}, `[${index.join(", ")}]`), cell(short(got, 6)), cell(short(expected, 6)),
      cell(short(z)))));
}

function details(one) {
  const text = one.details.replace(/^reproduce: .*\n/m, "");
  const figures = Object.entries(one.pictures).flatMap(([name, picture]) => [
    html("h3", {}, name),
    html("div", { class: "figures" }, heatMap(picture), histogram(picture.histogram),
      worstTable(picture.worst))]);
  return html("tr", { class: "details" }, html("td", { colspan: 5, style: "white-space: normal" },
    one.repro ? html("pre", { class: "repro" }, one.repro) : "", html("pre", {}, text), figures));
}

function rowsOf(one, open) {
  let below = open ? details(one) : null;
  const button = html("button", { class: "id", "aria-expanded": open }, one.title);
  const row = html("tr", { class: "case" },
    html("td", { class: one.status }, `${MARKS[one.status]} ${one.status}`), html("td", {}, button),
    html("td", { class: "number" }, String(one.length)),
    html("td", { class: "number" }, Number.isNaN(one.headroom) ? "" : short(one.headroom, 2)),
    html("td", {}, one.cause || one.reason.split("\n")[0]));
  row.onclick = () => {
    if (below) below.remove();
    else row.after(details(one));
    below = below ? null : row.nextSibling;
    button.setAttribute("aria-expanded", Boolean(below));
  };
  return below ? [row, below] : [row];
}

const ORDERS = {
  status: (one) => ["failed", "skipped", "passed"].indexOf(one.status),
  case: (one) => one.title,
  keys: (one) => one.length,
  headroom: (one) => (Number.isNaN(one.headroom) ? Number.MAX_VALUE : one.headroom),
  reason: (one) => one.cause || one.reason,
};
let view = new URLSearchParams();

function change(name, value) {
  view.set(name, value);
  history.replaceState(null, "", `#${view}`);
  draw();
}

function choice(name, values) {
  return html("label", {}, `${name} `,
    html("select", { name, onchange: (event) => change(name, event.target.value) },
      html("option", { value: "" }, "any"), values.map((value) => html("option", { value }, value))));
}

const counter = html("span", { id: "count" });
const list = html("table", { id: "list" });
const more = html("button", {}, "Show more");
const causes = [...new Set(cases.map((one) => one.cause).filter(Boolean))];
const form = html("form", { onsubmit: () => false }, choice("status", Object.keys(MARKS)),
  choice("feature", [...new Set(cases.flatMap((one) => one.features))]),
  causes.length ? choice("diagnosis", [...causes, "none"]) : "",
  html("label", {}, "text ", html("input", { name: "text", type: "search", size: 32,
    placeholder: "causal=1 bf16", oninput: (event) => change("text", event.target.value) })),
  counter);

function draw() {
  const [status, feature, diagnosis] = ["status", "feature", "diagnosis"].map((n) => view.get(n));
  const words = (view.get("text") ?? "").toLowerCase().split(/\s+/);
  const order = view.get("sort") ?? "status", sign = order.startsWith("-") ? -1 : 1;
  const key = ORDERS[order.replace("-", "")] ?? ORDERS.status;
  const shown = cases
    .filter((one) => (!status || one.status === status) &&
      (!diagnosis || (one.cause || "none") === diagnosis) &&
      (!feature || one.features.includes(feature)) && words.every((w) => one.words.includes(w)))
    .sort((a, b) => sign * (key(a) < key(b) ? -1 : Number(key(a) > key(b))));
  counter.textContent = `${shown.length} of ${cases.length} cases`;
  list.replaceChildren(html("tr", {}, Object.keys(ORDERS).map((name) => html("th", {},
    html("button", { onclick: () => change("sort", order === name ? `-${name}` : name) },
      name + (order === name ? " ▲" : order === `-${name}` ? " ▼" : ""))))));
  let drawn = 0;
  more.onclick = () => {
    for (const one of shown.slice(drawn, drawn + PAGE))
      list.append(...rowsOf(one, drawn++ === 0 && one.status === "failed"));
    more.hidden = drawn === shown.length;
  };
  more.onclick();
  plot(shown);
}

function follow() {
  view = new URLSearchParams(location.hash.slice(1));
  for (const field of form.elements) field.value = view.get(field.name) ?? "";
  draw();
}

document.getElementById("cases").replaceChildren(form, list, more);
window.onhashchange = () => {
  follow();
  form.scrollIntoView();
};
follow();
