// Draws a service's ready instances by version over time, with a mark for each event.
//
// Across, everything is in percent, so the chart fits any width. Down, it is in pixels.

import { html, svg } from "./dom.js";
import {
  byVersion,
  clock,
  count,
  day,
  eventName,
  moment,
  note,
  number,
  toneOf,
  versionName,
} from "./parts.js";

const HEIGHT = 150; // of the plot; the marks and the times are below it
const COLOURS = 6;
const OTHER = "series-other";
const STEPS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200, 86_400,
  172_800,
];
const MARKS = {
  joined: "▲",
  left: "▼",
  draining: "▽",
  held: "■",
  rule: "◆",
  changed: "●",
  stale: "×",
  fresh: "○",
};

const sum = (values) => values.reduce((total, value) => total + value, 0);
const total = (span) => sum(Object.values(span.ready ?? {}));
const at = (seconds) => new Date(seconds * 1000);
const across = (percent) => `${percent.toFixed(2)}%`;

// Every version, in the order of its first appearance.
function versionsOf(levels) {
  return [...new Set(levels.flatMap((level) => Object.keys(level.ready ?? {}).sort(byVersion)))];
}

// Gives a version's class. The versions seen last have colours of their own; the rest share one.
export function colours(levels) {
  const latest = new Set(versionsOf(levels.toReversed()).slice(0, COLOURS));
  const own = versionsOf(levels).filter((version) => latest.has(version));
  return (version) => (latest.has(version) ? `series-${own.indexOf(version)}` : OTHER);
}

// The times of round local hours or minutes, at most seven.
function ticks(start, end) {
  const step = STEPS.find((each) => (end - start) / each <= 7) ?? STEPS.at(-1);
  const zone = at(end).getTimezoneOffset() * 60;
  const found = [];
  for (let index = Math.ceil((start - zone) / step); index * step + zone <= end; index += 1) {
    const time = index * step + zone;
    const label = step < 60 ? clock(at(time)) : clock(at(time)).slice(0, 5);
    found.push({
      time,
      label: step >= 86_400 || label === "00:00" ? day(at(time)) : label,
      minor: index % 2,
    });
  }
  return found;
}

// The least even round number that is not below the peak, so that its half is whole too.
function ceiling(peak) {
  const unit = 10 ** Math.max(0, Math.floor(Math.log10(peak || 1)) - 1);
  return (
    unit * [2, 4, 6, 8, 10, 12, 16, 20, 30, 40, 50, 60, 80, 100].find((each) => each * unit >= peak)
  );
}

// One stepped area for each series, stacked, with its name wherever there is room for it.
function areas(spans, series, y) {
  const floors = spans.map(() => 0);
  const shapes = [];
  const names = [];
  for (const { colour, versions, name } of series) {
    const boxes = spans.map((span, index) => {
      const bottom = y(floors[index]);
      floors[index] += sum(
        versions.map((version) =>
          span.ready && Object.hasOwn(span.ready, version) ? span.ready[version] : 0,
        ),
      );
      return { ...span, bottom, top: y(floors[index]) };
    });
    const upper = boxes.map((box) => `${box.left},${box.top} ${box.right},${box.top}`);
    const lower = boxes.map((box) => `${box.right},${box.bottom} ${box.left},${box.bottom}`);
    shapes.push(
      svg("polygon", { class: `area ${colour}`, points: [...upper, ...lower.reverse()].join(" ") }),
    );
    const roomy = boxes.filter(
      (box) => box.bottom - box.top >= 16 && box.right - box.left >= 2 * name.length,
    );
    const [best] = roomy.sort((a, b) => b.right - b.left - (a.right - a.left));
    if (best) names.push(label(name, best, (best.top + best.bottom) / 2));
  }
  const box = { viewBox: `0 0 100 ${HEIGHT}`, preserveAspectRatio: "none", height: HEIGHT };
  return { shapes: svg("svg", box, shapes), names };
}

const label = (words, span, y) =>
  svg("text", { class: "label", x: across((span.left + span.right) / 2), y }, words);

function conditionOf(span) {
  if (!span.ready) return "unknown";
  if (span.stale) return "stale";
  return total(span) ? null : "empty";
}

// Stretches in which the set was unknown, stale or empty. A short one is widened, to be seen.
function conditions(spans) {
  const runs = [];
  for (const span of spans) {
    const condition = conditionOf(span);
    if (runs.length && runs.at(-1).condition === condition) runs.at(-1).right = span.right;
    else runs.push({ ...span, condition });
  }
  return runs
    .filter((run) => run.condition)
    .map((run) => {
      const width = Math.max(0.4, run.right - run.left);
      const box = { x: across(Math.min(run.left, 100 - width)), width: across(width) };
      return svg(
        "g",
        { class: run.condition },
        run.condition === "stale" && svg("rect", { ...box, class: "veil", height: HEIGHT }),
        svg("rect", { ...box, class: "fill", height: HEIGHT }),
        run.condition === "empty" &&
          svg("rect", { ...box, class: "floor", y: HEIGHT - 4, height: 4 }),
        width >= 2 * run.condition.length && label(run.condition, run, 12),
      );
    });
}

function describe(span) {
  const versions = Object.entries(span.ready ?? {}).map(
    ([name, ready]) => `${name || "no version"}: ${number(ready)}`,
  );
  const state = span.ready
    ? `${number(total(span))} ready${span.stale ? ", stale" : ""}`
    : "unknown";
  return [`From ${moment(at(span.time))}: ${state}`, ...versions].join("\n");
}

function marks(events, x) {
  return events.map((event) => {
    const time = new Date(event.time);
    const words = `${moment(time)} ${event.event} ${event.address ?? ""}\n${event.reason}`;
    // Departures have a row of their own, or in a rollout the arrivals would hide them.
    const place = {
      x: across(x(time / 1000)),
      y: HEIGHT + (["draining", "left", "held"].includes(event.event) ? 23 : 11),
    };
    return svg(
      "text",
      { class: `mark ${toneOf(event.event)}`, ...place },
      MARKS[event.event],
      svg("title", {}, words),
    );
  });
}

function patterns() {
  const pattern = (name, attributes, shape) =>
    svg(
      "pattern",
      { id: `pattern:${name}`, width: 7, height: 7, patternUnits: "userSpaceOnUse", ...attributes },
      shape,
    );
  return svg(
    "defs",
    {},
    pattern(
      "stale",
      { patternTransform: "rotate(45)" },
      svg("rect", { class: "stripe", width: 1.8, height: 7 }),
    ),
    pattern("unknown", {}, svg("circle", { class: "dot", cx: 3.5, cy: 3.5, r: 1.1 })),
  );
}

function legend(series, events) {
  const swatch = (kind, shape) =>
    svg(
      "svg",
      { class: `swatch ${kind}`, "aria-hidden": "true" },
      svg("rect", { class: shape, width: "100%", height: "100%" }),
    );
  const kinds = Object.keys(MARKS).filter((kind) => events.some((event) => event.event === kind));
  const group = (items) =>
    html(
      "ul",
      {},
      items.map((item) => html("li", {}, item)),
    );
  return html(
    "figcaption",
    {},
    group(
      series.map(({ colour, versions, name }) => [
        swatch("", colour),
        colour === OTHER ? name : versionName(versions[0]),
      ]),
    ),
    group(["stale", "unknown", "empty"].map((condition) => [swatch(condition, "fill"), condition])),
    group(
      kinds.map((kind) => [html("span", { class: toneOf(kind) }, MARKS[kind]), eventName(kind)]),
    ),
  );
}

function seriesOf(levels, colourOf) {
  const all = versionsOf(levels);
  const others = all.filter((version) => colourOf(version) === OTHER);
  const own = all.filter((version) => colourOf(version) !== OTHER);
  return [
    ...(others.length
      ? [{ colour: OTHER, versions: others, name: count(others.length, "more version") }]
      : []),
    ...own.map((version) => ({
      colour: colourOf(version),
      versions: [version],
      name: version || "no version",
    })),
  ];
}

export function chart({ start: asked, end, levels: all, thinned }, history, colourOf, moreEvents) {
  const first = all.findIndex((level) => level.ready);
  if (first < 0)
    return note("The service was unknown, or the daemon was not running, for all of this time.");
  // A young history would otherwise be a sliver at the right edge.
  const levels = all.slice(first);
  const start = Math.min(Math.max(asked, levels[0].time), end - 0.001);
  const x = (time) => Math.max(0, Math.min(100, (100 * (time - start)) / (end - start)));
  const spans = levels.map((level, index) => ({
    ...level,
    left: x(level.time),
    right: x(levels[index + 1]?.time ?? end),
  }));
  const totals = spans.filter((span) => span.ready).map(total);
  const top = ceiling(Math.max(...totals));
  const y = (ready) => HEIGHT * (1 - ready / top);
  const series = seriesOf(levels, colourOf);
  const { shapes, names } = areas(spans, series, y);
  const events = history?.events ?? [];

  const grid = [0, top / 2, top].map((ready) => [
    svg("line", { class: "grid", x2: "100%", y1: y(ready), y2: y(ready) }),
    svg(
      "text",
      { class: "scale", x: -8, y: y(ready) },
      ready >= 10_000 ? `${ready / 1000}k` : ready,
    ),
  ]);
  const times = ticks(start, end).map((tick) =>
    svg(
      "text",
      { class: tick.minor ? "tick minor" : "tick", x: across(x(tick.time)), y: HEIGHT + 44 },
      tick.label,
    ),
  );
  const tips = spans.map((span) =>
    svg(
      "rect",
      { class: "tip", x: across(span.left), width: across(span.right - span.left), height: HEIGHT },
      svg("title", {}, describe(span)),
    ),
  );
  const summary = `Ready instances: ${number(Math.min(...totals))} at the least, ${number(Math.max(...totals))} at the most`;
  const remarks = [
    start > asked + 1 && `Nothing is known before ${moment(at(start))}.`,
    thinned && "Of changes close together, only the lowest and the last are drawn.",
    history?.earlier > 0 &&
      `The newest ${count(events.length, "event")} are marked, and ${number(history.earlier)} more are not`,
  ].filter(Boolean);
  const plot = { class: "plot", height: HEIGHT + 52, role: "img", "aria-label": summary };
  return [
    html(
      "figure",
      {},
      svg(
        "svg",
        plot,
        patterns(),
        grid,
        shapes,
        conditions(spans),
        names,
        tips,
        marks(events, x),
        times,
      ),
      legend(series, events),
    ),
    remarks.length > 0 && note(remarks.join(" "), history?.earlier > 0 && moreEvents),
  ];
}
