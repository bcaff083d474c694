"use strict";
// Names come from users, so they reach the page only through `textContent`. Times are nanoseconds.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [LEFT, RIGHT, TOP, LANE, TIER, GAP] = [190, 24, 24, 30, 76, 10];
/** A tier of this size stands for one whose size is not known. */
const UNLIMITED = 2 ** 50;

const stepSpans = data.lanes[0].spans;
const end = data.lanes.reduce((last, lane) => lane.spans.reduce((last, span) => Math.max(last, span[1]), last), 1);
const isRouted = data.routed.length > 0;
const passes = [...data.routed];
for (let first = 0; !isRouted && first < stepSpans.length; first += data.steps.length) {
  const last = Math.min(first + data.steps.length, stepSpans.length) - 1;
  passes.push([first ? stepSpans[first - 1][1] : stepSpans[0][0], stepSpans[last][1]]);
}
let view = [0, end];
let rows = [];

function add(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

const rounded = (value, digits = 3) => String(Number(value.toPrecision(digits)));
const shortened = (name) => (name.length > 24 ? name.slice(0, 23) + "…" : name);

function unitOf(value, base, names) {
  const power = Math.max(0, Math.min(names.length - 1, Math.floor(Math.log(value) / Math.log(base))));
  return [base ** power, names[power]];
}
const byteUnit = (bytes) => unitOf(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
const timeUnit = (time) => unitOf(time, 1000, ["ns", "µs", "ms", "s"]);
const inUnit = (value, [size, name], digits) => `${rounded(value / size, digits)} ${name}`;
const bytesText = (bytes) => inUnit(bytes, byteUnit(bytes));
const timeText = (time) => inUnit(time, timeUnit(time));

/** About `count` round values from `low` to `high`, round when counted in `unit`. */
function ticks(low, high, count, unit = 1) {
  const rough = (high - low) / unit / Math.max(count, 1);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const stride = unit * decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
  const values = [];
  for (let n = Math.ceil(low / stride); n * stride <= high; n++) values.push(n * stride);
  return values;
}

/** The index of the last entry that starts by `time`, or -1. */
function lastBy(entries, time) {
  let [low, high] = [0, entries.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (entries[middle][0] <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

const plotWidth = () => Math.max(byId("timeline").clientWidth - LEFT - RIGHT, 50);
const clamped = (time) => Math.min(Math.max(time, view[0]), view[1]);
const xOf = (time) => LEFT + ((clamped(time) - view[0]) / (view[1] - view[0])) * plotWidth();
function timeAt(event) {
  const x = event.clientX - byId("timeline").getBoundingClientRect().left;
  return view[0] + ((x - LEFT) / plotWidth()) * (view[1] - view[0]);
}

function addRow(svg, top, height, name, note, describe) {
  add(svg, "rect", { class: "well", x: LEFT, y: top, width: plotWidth(), height });
  add(svg, "text", { x: 0, y: top + 12 }, shortened(name));
  add(svg, "text", { class: "soft", x: 0, y: top + 26 }, note);
  rows.push({ top, height, describe });
}

function drawLane(svg, lane, top) {
  const waits = lane.activity === "waiting";
  // Bars too thin to tell apart are joined, so that the drawing stays small however long the timeline.
  const bars = [];
  let [busy, reached] = [0, view[0]];
  for (const [start, stop] of lane.spans) {
    if (stop < view[0] || start > view[1]) continue;
    busy += Math.max(0, clamped(stop) - Math.max(start, reached));
    reached = Math.max(reached, clamped(stop));
    const [left, right, last] = [xOf(start), xOf(stop), bars.at(-1)];
    if (last && (left < last[1] || (left - last[1] < 0.05 && right - left < 4))) last[1] = Math.max(last[1], right);
    else bars.push([left, right]);
  }
  const share = Math.round((100 * busy) / (view[1] - view[0]));
  const rate = lane.rate ? ` at ${inUnit(lane.rate, unitOf(lane.rate, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]))}` : "";
  addRow(svg, top, LANE, lane.name, `${share}% ${waits ? "of the time" : "busy"}${rate}`, (time) => {
    const near = (view[1] - view[0]) / plotWidth();
    const index = lastBy(lane.spans, time);
    const span = lane.spans.slice(Math.max(index - 64, 0), index + 1).findLast((span) => span[1] + near >= time);
    if (!span) return waits ? "not waiting" : `${lane.name}: idle`;
    const took = timeText(span[1] - span[0]);
    if (waits) return `waiting\n${took}`;
    if (lane.activity === "compute") return `${data.steps[span[2]]}\n${took}`;
    const [name, bytes] = data.tensors[span[2]];
    return `${name}\n${bytesText(bytes)} in ${took}, ${lane.name}`;
  });
  const paths = ["", ""];
  let shade = 0;
  bars.forEach(([left, right], index) => {
    shade = index && left - bars[index - 1][1] < 0.05 ? 1 - shade : 0;
    paths[shade] += `M${left.toFixed(2)} ${top}H${right.toFixed(2)}v${LANE}H${left.toFixed(2)}z`;
  });
  add(svg, "path", { class: lane.activity, d: paths[0] });
  add(svg, "path", { class: `${lane.activity} alternate`, d: paths[1] });
}

function drawTier(svg, tier, top) {
  const peak = tier.levels.reduce((peak, level) => Math.max(peak, level[1]), 0);
  // A tier that stays far from full is drawn half full, or nothing would show.
  const ceiling = Math.max(Math.min(tier.bytes, 2 * peak), peak, 1);
  const levelAt = (time) => tier.levels[lastBy(tier.levels, time)]?.[1] ?? 0;
  const note = `peak ${bytesText(peak)}`;
  addRow(svg, top, TIER, tier.name, note, (time) => `${tier.name}: ${bytesText(levelAt(time))}`);
  const notes = [];
  if (tier.bytes < UNLIMITED) notes.push(`of ${bytesText(tier.bytes)}${isRouted ? "" : " that a plan may use"}`);
  if (ceiling !== tier.bytes) notes.push(`drawn from 0 to ${bytesText(ceiling)}`);
  notes.forEach((text, line) => add(svg, "text", { class: "soft", x: 0, y: top + 40 + 14 * line }, text));
  const width = Math.floor(plotWidth());
  let path = `M${LEFT} ${top + TIER}`;
  for (let column = 0; column < width; column++) {
    const [from, to] = [column, column + 1].map((x) => view[0] + (x / width) * (view[1] - view[0]));
    let most = 0;
    for (let index = lastBy(tier.levels, from), last = lastBy(tier.levels, to); index <= last; index++) {
      most = Math.max(most, tier.levels[index]?.[1] ?? 0);
    }
    path += `V${(top + TIER * (1 - most / ceiling)).toFixed(1)}h1`;
  }
  add(svg, "path", { class: "memory", d: `${path}V${top + TIER}z` });
}

function drawTimeline() {
  const svg = byId("timeline");
  svg.replaceChildren();
  rows = [];
  let top = TOP;
  for (const lane of data.lanes) {
    drawLane(svg, lane, top);
    top += LANE + GAP;
  }
  top += GAP;
  for (const tier of data.tiers.filter((tier) => tier.levels.length)) {
    drawTier(svg, tier, top);
    top += TIER + GAP;
  }
  svg.setAttribute("height", top);
  const unit = timeUnit(view[1]);
  for (const time of ticks(...view, plotWidth() / 110, unit[0])) {
    add(svg, "line", { class: "rule", x1: xOf(time), x2: xOf(time), y1: TOP - 6, y2: TOP });
    add(svg, "text", { class: "soft", x: xOf(time), y: 12, "text-anchor": "middle" }, inUnit(time, unit, 10));
  }
  const ends = passes.map((pass) => pass[1]).filter((time) => time > view[0] && time < view[1]);
  for (const x of ends.length > 40 ? [] : ends.map(xOf)) {
    add(svg, "line", { class: "mark", x1: x, x2: x, y1: TOP, y2: top - GAP });
  }
}

function drawCurve() {
  const svg = byId("curve");
  svg.replaceChildren();
  const [left, top, height] = [64, 28, 220];
  const [width, bottom] = [Math.max(svg.clientWidth - left - RIGHT, 50), top + height];
  const most = data.speeds.at(-1)[0] * 1.03 || 1;
  const fastest = Math.max(...data.speeds.map((point) => point[1])) * 1.08 || 1;
  const x = (bytes) => left + (bytes / most) * width;
  const y = (speed) => bottom - (speed / fastest) * height;
  svg.setAttribute("height", bottom + 44);
  add(svg, "text", { class: "soft", x: 0, y: 12 }, data.unit);
  for (const speed of ticks(0, fastest, 5)) {
    add(svg, "line", { class: "rule", x1: left, x2: left + width, y1: y(speed), y2: y(speed) });
    add(svg, "text", { class: "soft", x: left - 8, y: y(speed) + 4, "text-anchor": "end" }, rounded(speed));
  }
  const unit = byteUnit(most);
  for (const bytes of ticks(0, most, width / 110, unit[0])) {
    add(svg, "text", { class: "soft", x: x(bytes), y: bottom + 18, "text-anchor": "middle" }, inUnit(bytes, unit, 6));
  }
  const { name, bytes: budget } = data.tiers[0];
  add(svg, "text", { class: "soft", x: left + width / 2, y: bottom + 38, "text-anchor": "middle" }, `budget in ${name}`);
  if (budget <= most) {
    add(svg, "line", { class: "mark", x1: x(budget), x2: x(budget), y1: top, y2: bottom });
    const anchor = x(budget) > left + width / 2 ? "end" : "start";
    add(svg, "text", { x: x(budget), y: top - 6, "text-anchor": anchor }, `this budget, ${bytesText(budget)}`);
  }
  add(svg, "polyline", { class: "line", points: data.speeds.map(([bytes, speed]) => `${x(bytes)},${y(speed)}`).join(" ") });
  for (const [bytes, speed] of data.speeds) {
    const dot = add(svg, "circle", { class: "compute", cx: x(bytes), cy: y(speed), r: 4 });
    add(dot, "title", {}, `${bytesText(bytes)}: ${rounded(speed)} ${data.unit}`);
  }
}

function show(range, pressed) {
  if (range[1] - range[0] >= 10) view = range;
  for (const button of byId("views").children) button.setAttribute("aria-pressed", button === pressed);
  drawTimeline();
}

function addView(name, range) {
  const button = add(byId("views"), "button", { type: "button" }, name);
  button.onclick = () => show(range, button);
  return button;
}

function listen(everything) {
  const [svg, tip] = [byId("timeline"), byId("tip")];
  let drag = null;
  svg.onpointerdown = (event) => {
    drag = { from: clamped(timeAt(event)), box: add(svg, "rect", { class: "selection", height: "100%" }) };
    svg.setPointerCapture(event.pointerId);
  };
  const dragged = (event) => [drag.from, clamped(timeAt(event))].sort((a, b) => a - b);
  svg.onpointermove = (event) => {
    if (drag) {
      const [left, right] = dragged(event).map(xOf);
      drag.box.setAttribute("x", left);
      drag.box.setAttribute("width", right - left);
    }
    const [time, y] = [timeAt(event), event.clientY - svg.getBoundingClientRect().top];
    const row = rows.find((row) => y >= row.top && y <= row.top + row.height);
    tip.hidden = !row || drag !== null || time !== clamped(time);
    if (tip.hidden) return;
    tip.textContent = row.describe(time);
    tip.style.left = "0";
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${event.clientY + 16}px`;
  };
  svg.onpointerup = svg.onpointercancel = (event) => {
    if (!drag) return;
    const range = dragged(event);
    drag.box.remove();
    drag = null;
    if (event.type === "pointerup" && xOf(range[1]) - xOf(range[0]) > 4) show(range);
  };
  svg.onpointerleave = () => (tip.hidden = true);
  svg.ondblclick = () => everything.click();
}

document.title = byId("title").textContent = data.title;
const count = `${passes.length} ${passes.length === 1 ? "pass" : "passes"}`;
const shown = data.passes.length
  ? [...new Set([data.passes[0], data.passes.at(-1)])].join(" to ").toLowerCase()
  : isRouted
    ? `${count} with routed experts`
    : `${count} of ${data.steps.length} steps on ${data.tensors.length} tensors`;
byId("kind").textContent = `${data.measured ? "Measured" : "Simulated"}: ${shown}.`;
for (const [name, value] of data.facts) {
  const fact = add(byId("facts"), "div");
  add(fact, "dt", {}, name);
  add(fact, "dd", {}, value);
}
const views = [addView("Everything", [0, end])];
passes.forEach((range, index) => {
  if (index < 3 || index === passes.length - 1) views.push(addView(data.passes[index] ?? `Pass ${index + 1}`, range));
});
listen(views[0]);
byId("budget").hidden = !data.speeds.length;
// The second pass is the first warm one.
(views[2] ?? views[0]).click();
if (data.speeds.length) drawCurve();
onresize = () => {
  drawTimeline();
  if (data.speeds.length) drawCurve();
};
