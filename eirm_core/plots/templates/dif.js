"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const records = ({ columns, rows }) => rows.map((row) => Object.fromEntries(columns.map((name, k) => [name, row[k]])));
const key = (...parts) => JSON.stringify(parts);
const pairKey = (row) => key(row.variable, row.group, row.item);
const pairs = records(data.pairs);
const curves = new Map(records(data.curves).map((curve) => [pairKey(curve), curve]));
const STATUSES = ["new", "persistent", "unverified", "resolved"];
const DELTA = 2.35;
const HARDER = [190, 50, 35], EASIER = [31, 106, 165];
// An SMD of 0.4 is about a logit. `value` is positive where the group finds the item harder; `full` is the size that gets the deepest colour.
const MEASURES = {
  "Model": { value: (row) => row.effect, full: 1 },
  "Mantel-Haenszel": {
    value: (row) => (row.mh_delta !== null ? -row.mh_delta / DELTA : row.smd_effect !== null ? -row.smd_effect / 0.4 : null),
    full: 1,
  },
  "RMSD": { value: (row) => row.rmsd, full: 0.2, unsigned: true },
};
const state = { cycle: data.cycles.at(-1), measure: "Model", chosen: null };

// Names come from users' files, so they only ever become text nodes and attribute values.
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== null && child !== false));
  return element;
}
const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const s = (tag, attributes, ...children) => build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const fill = (id, ...children) => document.getElementById(id).replaceChildren(...children.flat().filter(Boolean));
const unique = (values) => [...new Set(values)];
const words = (value) => value ?? "–";
const whole = (value) => (value === null ? "–" : value.toLocaleString("en"));
const number = (value, digits = 2) => (value === null ? "–" : (+value.toFixed(digits)).toFixed(digits).replace("-", "−"));
const chance = (p) => (p !== null && p < 0.001 ? "< 0.001" : number(p, 3));
const rowsNow = () => pairs.filter((row) => row.cycle === state.cycle.name);
const groupName = (row) => `${row.variable}: ${row.group}`;
const badge = (status) => h("span", { class: `status ${status}` }, status);

function choice(id, names, current, choose) {
  const button = (name) => h("button", { "aria-pressed": name === current, onclick: () => choose(name) }, name);
  fill(id, names.length > 1 ? names.map(button) : []);
}

function table(rows, columns, rowAttributes = () => ({})) {
  const body = h("tbody", {});
  const show = (sorted) => {
    const cells = (row) => columns.map((c) => h("td", { class: c.format ? "" : "words" }, (c.cell ?? c.format ?? words)(c.value(row))));
    body.replaceChildren(...sorted.map((row) => h("tr", rowAttributes(row), cells(row))));
  };
  const headers = columns.map((column) => {
    const sort = () => {
      const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const compare = (a, b) => (a === null) - (b === null) || sign * (column.format ? a - b : `${a}`.localeCompare(b, "en", { numeric: true }));
      show([...rows].sort((a, b) => compare(column.value(a), column.value(b))));
    };
    const header = h("th", { class: column.format ? "" : "words" }, h("button", { onclick: sort }, column.title));
    return header;
  });
  show(rows);
  return h("div", { class: "table" }, h("table", {}, h("thead", {}, h("tr", {}, headers)), body));
}
const column = (title, name, format) => ({ title, value: (row) => row[name], format });

function choosing(row) {
  const choose = () => {
    state.chosen = pairKey(row);
    document.querySelectorAll("[data-pair]").forEach((own) => own.classList.toggle("chosen", own.dataset.pair === state.chosen));
    drawDetail();
  };
  const onkeydown = (event) => event.key === "Enter" && choose();
  return { "data-pair": pairKey(row), class: pairKey(row) === state.chosen ? "chosen" : "", onclick: choose, onkeydown };
}

function drawFacts(rows) {
  const count = (test) => rows.filter(test).length;
  const statuses = data.cycles.length > 1 ? STATUSES.map((status) => [status, count((row) => row.status === status)]) : [];
  const ungrouped = records(state.cycle.groups).filter((group) => group.group === null);
  const withoutValue = new Map(ungrouped.map((group) => [group.variable, group.n]));
  const facts = [
    ["Flagged", `${whole(count((row) => row.flagged))} of ${whole(count((row) => row.flagged !== null))}`],
    ...statuses.filter(([status, n]) => n || status !== "unverified").map(([status, n]) => [status[0].toUpperCase() + status.slice(1), whole(n)]),
    ["Not estimable", whole(count((row) => row.flagged === null && row.class))],
    ...[...withoutValue].map(([variable, n]) => [`No ${variable} given`, whole(n)]),
  ];
  fill("facts", facts.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

function shade(share) {
  const depth = Math.min(Math.abs(share), 1);
  const colour = (share > 0 ? HARDER : EASIER).map((end) => Math.round(243 + (end - 243) * depth));
  return `background: rgb(${colour}); color: ${depth > 0.6 ? "white" : "inherit"}`;
}

function verdict(row) {
  if (row.flagged === null) return `Not estimable: ${row.reason}.`;
  const size = row.effect === null ? "" : ` ${number(Math.abs(row.effect))} logits ${row.effect > 0 ? "harder" : "easier"} than for ${row.reference} (SE ${number(row.se)}).`;
  const crossing = /^[BC]/.test(row.nonuniform_class) ? " The difference changes with ability." : "";
  const by = { model: " by the model only", mantel_haenszel: " by Mantel-Haenszel only" }[row.flagged_by] ?? "";
  return `${row.flagged ? `Flagged${by}` : "Not flagged"}, class ${row.class}.${size}${crossing}`;
}

function drawMap(rows) {
  const measure = MEASURES[state.measure];
  choice("measures", Object.keys(MEASURES), state.measure, (name) => ((state.measure = name), drawMap(rows)));
  const items = unique(rows.map((row) => row.item));
  const byPair = new Map(rows.map((row) => [pairKey(row), row]));
  const groups = new Map(rows.toReversed().map((row) => [key(row.variable, row.group), row]));
  const cell = (group, item) => {
    const row = byPair.get(key(group.variable, group.group, item));
    if (!row) return h("td", { class: "unknown", title: "Not part of this comparison" });
    const value = measure.value(row), title = `${item}, ${groupName(row)}. ${verdict(row)}`;
    const td = h("td", { ...choosing(row), title, style: value === null ? "" : shade(value / measure.full) }, row.flagged ? row.class[0] : "");
    td.classList.toggle("unknown", value === null);
    return td;
  };
  const line = (group) => h("tr", {}, h("th", { title: `against ${group.reference}` }, `${group.variable}: `, h("b", {}, group.group)), items.map((item) => cell(group, item)));
  const head = h("tr", {}, h("th", {}), items.map((item) => h("th", {}, h("span", {}, item))));
  const lines = unique(rows.map((row) => key(row.variable, row.group))).map((own) => line(groups.get(own)));
  fill("map", h("table", { style: `--roomy: ${180 + 26 * items.length}px` }, h("thead", {}, head), h("tbody", {}, lines)));
  const swatch = (share, text) => h("span", {}, h("i", { style: shade(share) }), text);
  const colours = measure.unsigned
    ? [swatch(1, `misfit of ${measure.full}`)]
    : [swatch(1, "1 logit harder for the group"), swatch(-1, "1 logit easier")];
  fill("legend", "B and C mark flags: moderate and large.", colours, h("span", {}, h("i", { class: "unknown" }), "not estimable"));
}

function drawFlags(flags) {
  const status = { ...column("Status", "status"), cell: badge };
  const columns = [
    ...(data.cycles.length > 1 ? [status] : []),
    column("Item", "item"),
    { title: "Group", value: groupName },
    column("Class", "class"),
    column("Logits", "effect", number),
  ];
  const none = h("p", { class: "about" }, "Nothing is flagged among the pairs that could be tested.");
  fill("flags", flags.length ? table(flags, columns, (row) => ({ ...choosing(row), tabindex: 0 })) : none);
}

function plot([left, right], [bottom, top], xTicks, yTicks, marks) {
  const x = (value) => +(34 + ((value - left) / (right - left)) * 210).toFixed(1);
  const y = (value) => +(168 - ((value - bottom) / (top - bottom)) * 160).toFixed(1);
  const path = (kind, points, dots) => s("path", { class: kind, d: points.map(([a, b], k) => `${k && !dots ? "L" : "M"}${x(a)} ${y(b)}${dots ? "h0" : ""}`).join("") });
  const [behind, ...front] = marks(path);
  return s("svg", { viewBox: "0 0 250 190", role: "img" },
    behind,
    yTicks.map((tick) => [path("grid", [[left, tick], [right, tick]]), s("text", { class: "end", x: 29, y: y(tick) }, number(tick, 1))]),
    xTicks.map(([at, text]) => s("text", { class: "middle", x: x(at), y: 181 }, text)),
    front);
}

function historyChart(chosen) {
  const names = data.cycles.map((cycle) => cycle.name);
  const own = pairs.filter((row) => pairKey(row) === pairKey(chosen) && row.effect !== null);
  if (!own.length || names.length === 1) return null;
  const small = state.cycle.rules.delta[0] / DELTA, end = names.length - 0.5;
  const reach = Math.ceil(Math.max(1, ...own.map((row) => Math.abs(row.effect) + 1.96 * row.se)) * 5) / 5;
  const at = (row, errors = 0) => [names.indexOf(row.cycle), row.effect + 1.96 * errors * row.se];
  const xTicks = names.map((name, k) => [k, name]).filter(([k]) => (names.length - 1 - k) % Math.ceil(names.length / 5) === 0);
  const chart = plot([-0.5, end], [-reach, reach], xTicks, [-1, -0.5, 0, 0.5, 1].map((share) => share * reach), (path) => [
    path("band", [[-0.5, -small], [end, -small], [end, small], [-0.5, small]]),
    path("rule", own.map((row) => at(row))),
    own.map((row) => {
      const colour = row.flagged ? "flag" : "c7";
      return [path(`line interval ${colour}`, [at(row, -1), at(row, 1)]), path(`dots ${colour}`, [at(row)], true)];
    }),
  ]);
  const caption = h("figcaption", {}, h("b", {}, "Logits harder, by cycle"), h("span", { class: "key c7" }, "95% interval; shaded is negligible"));
  return h("figure", { id: "history" }, caption, chart);
}

function curveChart(row) {
  const found = [row.reference, row.group].map((group) => curves.get(key(row.variable, group, row.item)));
  if (state.cycle !== data.cycles.at(-1) || found.includes(undefined)) return null;
  const theta = found.flatMap((curve) => curve.theta), span = [Math.min(...theta) - 0.1, Math.max(...theta) + 0.1];
  const top = Math.max(1, Math.ceil(Math.max(...found.flatMap((curve) => curve.expected))));
  const ticks = [-6, -4, -2, 0, 2, 4, 6].filter((tick) => tick > span[0] && tick < span[1]).map((tick) => [tick, number(tick, 0)]);
  const points = (curve, name) => curve.theta.map((at, k) => [at, curve[name][k]]).filter(([, value]) => value !== null);
  const chart = plot(span, [0, top], ticks, [0, top / 2, top], (path) => [
    null,
    found.map((curve, k) => [path(`line c${k}`, points(curve, "expected")), path(`dots c${k}`, points(curve, "observed"), true)]),
  ]);
  const keys = found.map((curve, k) => h("span", { class: `key c${k}` }, curve.group));
  return h("figure", { id: "curves" }, h("figcaption", {}, h("b", {}, "Mean score, by ability"), keys), chart);
}

function drawDetail() {
  const row = rowsNow().find((own) => pairKey(own) === state.chosen);
  if (!row) return fill("detail");
  const matched = row.mh_delta !== null ? `Δ\u00a0${number(row.mh_delta)}` : `SMD ${number(row.smd_effect)} SD`;
  const figures = [
    `${whole(row.n)} responses`,
    row.effect !== null && `model: q ${chance(row.q)}, ${number(row.score_effect)} score points`,
    `Mantel-Haenszel: ${row.ets_class === "not estimable" ? "" : `${matched}, class `}${row.ets_class}`,
    row.rmsd !== null && `RMSD ${number(row.rmsd, 3)}, infit ${number(row.infit)}`,
  ];
  fill("detail",
    h("h2", {}, `${row.item}, ${groupName(row)}`),
    h("p", {}, verdict(row)),
    h("div", { class: "charts" }, historyChart(row), curveChart(row)),
    row.flagged !== null && h("p", { class: "about" }, `${figures.filter(Boolean).join("; ")}.`));
}

function drawTables({ groups, facets, rules, settings }) {
  const name = { title: "Group", value: (row) => `${row.variable}: ${row.group ?? "(no value)"}${row.domain ? ` (${row.domain})` : ""}` };
  const remark = (row) => (row.reason ? `Not estimable: ${row.reason}` : row.is_reference ? "Reference" : "");
  fill("groups", table(records(groups), [
    name, column("Persons", "n", whole), column("Mean", "mean", number), column("SD", "sd", number),
    column("Flagged", "n_flagged", whole), column("Not estimable", "n_not_estimable", whole),
    column("Effect on the test", "test_effect", number), column("SE", "test_effect_se", number), { title: "Remark", value: remark },
  ]));
  const terms = records(facets).filter((row) => row.term !== "(Intercept)");
  document.getElementById("explained").hidden = !terms.length;
  fill("facets", table(terms, [
    name, column("Property", "term"), column("Estimate", "estimate", number), column("SE", "se", number), column("p", "p", chance),
    column("Share explained", "share_explained", (share) => (share === null ? "–" : `${Math.round(100 * share)}%`)),
  ]));
  const methods = { either: "the model or Mantel-Haenszel", model: "the model", mantel_haenszel: "Mantel-Haenszel" };
  fill("method",
    `A pair is flagged if ${methods[rules.flag_by]} puts it in class ${rules.flag_class} or worse, at a false discovery rate of ${rules.false_discovery_rate}. `,
    `Classes B and C start at ${rules.delta.join(" and ")} on the ETS scale; a minus is harder for the group. `,
    `Model: ${settings.model}; weight: ${settings.weight ?? "none"}; cluster: ${settings.cluster.join(", ") || "none"}; `,
    `anchors: ${settings.anchors.join(", ") || "by purification"}. A flag asks for a review of the item; it does not show that the item is unfair.`);
}

function draw() {
  const rows = rowsNow(), { cycle } = state;
  const urgency = (a, b) => STATUSES.indexOf(a.status) - STATUSES.indexOf(b.status) || Math.abs(b.effect) - Math.abs(a.effect);
  const flags = rows.filter((row) => row.status).sort(urgency);
  if (!rows.some((row) => pairKey(row) === state.chosen)) state.chosen = pairKey(flags[0] ?? rows[0]);
  const names = data.cycles.map((own) => own.name);
  choice("cycles", names, cycle.name, (name) => ((state.cycle = data.cycles[names.indexOf(name)]), draw()));
  fill("alerts", cycle.alerts.map((alert) => h("p", { class: "alarm" }, alert)));
  fill("notes", cycle.notes.length && h("ul", { class: "notes" }, cycle.notes.map((note) => h("li", {}, note))));
  drawFacts(rows);
  drawMap(rows);
  drawFlags(flags);
  drawDetail();
  drawTables(cycle);
}
draw();
