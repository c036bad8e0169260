// The small pieces that every view is made of: wording, badges, cards, lists and tables.

import { html } from "./dom.js";
import { trouble } from "./live.js";
import { MOST_ROWS, PAGE_ROWS, href } from "./place.js";

const LONGEST_TEXT = 1000;
const TONES = {
  good: ["fresh", "ready", "running", "joined", "up to date", "drained"],
  warn: ["stale", "draining", "held", "behind", "fallback", "waiting"],
  bad: ["unknown", "refused", "rejected", "failing", "silent", "duplicate", "left"],
};
const NUMBER = new Intl.NumberFormat("en");
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

export const number = (value) => NUMBER.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const day = (date) => DAY.format(date);
export const clock = (date) => CLOCK.format(date);
export const eventName = (kind) => (kind === "fresh" || kind === "stale" ? `became ${kind}` : kind);
export const byVersion = new Intl.Collator("en", { numeric: true }).compare;

export function moment(date) {
  return date.toDateString() === new Date().toDateString()
    ? clock(date)
    : `${day(date)} ${clock(date)}`;
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} days`;
}

// For all text that others wrote. Its direction cannot affect the text around it.
export function text(value, kind) {
  const rest = value.length - LONGEST_TEXT;
  return [
    html("bdi", { class: kind }, value.slice(0, LONGEST_TEXT)),
    rest > 0 && quiet(` and ${count(rest, "more character")}`),
  ];
}

export const code = (value) => text(value, "code");
export const quiet = (...content) => html("span", { class: "quiet" }, content);
export const note = (...content) => html("p", { class: "note" }, content);
export const link = (place, ...content) => html("a", { href: href(place) }, content);
export const versionName = (version) => (version ? text(version) : quiet("no version"));

export const toneOf = (word) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";
export const badge = (word, tone = toneOf(word)) => html("span", { class: `badge ${tone}` }, word);

// Good news about the present is true only while the daemon keeps confirming it.
export function liveBadge(word, feed) {
  return toneOf(word) === "good" && !feed.current ? badge("unconfirmed") : badge(word);
}

// The first of these items in a line, and the number of the rest. `more` are not among the items.
export function some(items, most, more = 0) {
  const rest = Math.max(0, items.length - most) + more;
  const shown = items.slice(0, most).map((item) => [html("span", { class: "item" }, item), " "]);
  return [shown, rest > 0 && quiet(`and ${number(rest)} more`)];
}

export function list(items, most, more = 0) {
  const rest = Math.max(0, items.length - most) + more;
  return [
    html(
      "ul",
      {},
      items.slice(0, most).map((item) => html("li", {}, item)),
    ),
    andMore(rest),
  ];
}

export const andMore = (rest, ...action) => rest > 0 && note(`and ${number(rest)} more`, action);

// A link that raises one of the place's limits on rows.
export function showMore(place, limit) {
  if (place[limit] >= MOST_ROWS) return false;
  return [" · ", link({ ...place, [limit]: Math.min(MOST_ROWS, place[limit] * 5) }, "Show more")];
}

export function pageTitle(words, ...beside) {
  const back = html("nav", { "aria-label": "Back" }, link({}, "All services"), quiet(" /"));
  return html("div", { class: "title" }, back, html("h1", {}, words), beside);
}

export function card(title, { tools, tone = "" }, ...content) {
  const head = html("div", { class: "head" }, html("h2", {}, title), tools);
  return html(
    "section",
    { class: tone, tabindex: -1, "aria-label": title, "data-key": title },
    head,
    content,
  );
}

// What `draw` makes of a feed's data, or why there is none.
export function loaded(feed, draw) {
  if (feed.error) return note(text(feed.error));
  const data = feed.data ?? (trouble() ? null : feed.previous);
  if (!data) return note(trouble() ? "Not loaded: see the notice at the top." : "Loading…");
  return html("div", { "aria-busy": !feed.data && "true" }, draw(data));
}

// A column is {title, cell(row), kind}. On a narrow screen, its kind decides where a cell goes.
export function table(columns, rows, keyOf) {
  const cell = (row) => (column) =>
    html("td", { class: column.kind, "data-title": column.title }, column.cell(row));
  return html(
    "table",
    {},
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        columns.map(({ title, kind }) => html("th", { class: kind }, title)),
      ),
    ),
    html(
      "tbody",
      {},
      rows.map((row) => html("tr", { "data-key": keyOf(row) }, columns.map(cell(row)))),
    ),
  );
}

export function pager(place, total) {
  const last = Math.max(1, Math.ceil(total / PAGE_ROWS));
  if (last === 1 && place.page === 1) return false;
  const first = (place.page - 1) * PAGE_ROWS + 1;
  const turn = (label, wanted) => {
    const page = Math.max(1, Math.min(wanted, last));
    const attributes = {
      href: href({ ...place, page }),
      "aria-disabled": page === place.page && "true",
    };
    return html("a", { class: "button", ...attributes }, label);
  };
  const shown =
    first > total ? "None" : `${number(first)}–${number(Math.min(total, first + PAGE_ROWS - 1))}`;
  return html(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    quiet(`${shown} of ${number(total)}`),
    turn("Previous", place.page - 1),
    turn("Next", place.page + 1),
  );
}
