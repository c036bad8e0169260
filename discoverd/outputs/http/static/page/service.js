// The view of one service: its state, timeline, shares, rules, drains, events and records.

import { html, svg } from "./dom.js";
import { get } from "./live.js";
import {
  andMore,
  badge,
  card,
  code,
  link,
  list,
  loaded,
  note,
  number,
  pageTitle,
  pager,
  showMore,
  table,
  text,
  versionName,
} from "./parts.js";
import { asAddress, rowsOf } from "./place.js";
import {
  amount,
  consumersTable,
  drainsTable,
  eventsTable,
  recordsTable,
  spanChoice,
  stateBadges,
} from "./tables.js";
import { chart, colours } from "./timeline.js";

export const title = (place) => place.service;

export function requests(place) {
  // A name such as ".." would lead to another route. No service has such a name.
  const base = `v1/services/${encodeURIComponent(place.service).replace(/^\.+$/, "-$&")}`;
  return {
    overview: get("v1/overview", { limit: 0 }),
    summary: get(`${base}/summary`),
    timeline: get(`${base}/timeline`, { since: place.span }),
    history: get(`${base}/history`, {
      since: place.span,
      limit: place.events,
      address: asAddress(place.filter),
    }),
    records: get(`${base}/explain`, { search: place.filter.trim(), ...rowsOf(place) }),
  };
}

function heading(place, summary) {
  const service = summary.data?.service;
  if (!service) return pageTitle(text(place.service));
  const source = [
    service.key ? "key " : "prefix ",
    code(service.key ?? service.prefix ?? ""),
    service.pattern && [", found by pattern ", text(service.pattern)],
  ];
  const jumps = ["Records", "Events", "Consumers"].map((name) =>
    html("button", { name: "jump", value: name }, name),
  );
  return pageTitle(
    text(place.service),
    html("p", {}, stateBadges(service, summary)),
    html("p", { class: "quiet" }, source),
    html("nav", { class: "jumps", "aria-label": "On this page" }, jumps),
  );
}

function counts(service) {
  const tile = (name, alarming) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, amount(service[name], alarming)));
  const tiles = [
    tile("ready", service.ready === 0),
    tile("draining"),
    tile("filtered"),
    tile("rejected", service.rejected > 0),
    tile("ignored"),
  ];
  return html("dl", { class: "counts" }, tiles);
}

// Rounding must not turn a little into nothing, or nearly all into all.
function percent(value) {
  if (value > 0 && value < 0.1) return "<0.1%";
  if (value > 99.9 && value < 100) return ">99.9%";
  return `${Number(value.toFixed(1))}%`;
}

function sharesCard({ service, shares, more_shares }, colourOf) {
  const bar = (share) =>
    svg(
      "svg",
      { class: "share", "aria-hidden": "true" },
      svg("rect", { class: "track", width: "100%", height: "100%" }),
      svg("rect", { class: colourOf(share.version), width: `${share.percent}%`, height: "100%" }),
    );
  const columns = [
    { title: "Version", kind: "name", cell: (share) => versionName(share.version) },
    { title: "Ready", kind: "number", cell: (share) => number(share.ready) },
    { title: "Traffic", kind: "number", cell: (share) => percent(share.percent) },
    { title: "", kind: "graphic", cell: bar },
  ];
  const none = note(
    service.ready === null ? "Unknown until etcd answers." : "No instance is ready.",
  );
  return card(
    "Shares",
    {},
    shares.length ? table(columns, shares, (s) => s.version) : none,
    andMore(more_shares),
  );
}

function rulesCard({ canary, rules }) {
  const items = [
    canary && [
      badge("canary"),
      " ",
      text(canary.version),
      ` is to get ${canary.percent}% of the traffic`,
    ],
    ...rules.map((rule) => [badge("fleet"), " ", text(rule)]),
  ].filter(Boolean);
  return card(
    "Rules in force",
    {},
    items.length ? list(items, 50) : note("No canary and no fleet rule."),
  );
}

function eventsCard(place, history) {
  const address = asAddress(place.filter);
  const tools =
    address &&
    html(
      "p",
      {},
      "Only of ",
      code(address),
      " · ",
      link({ ...place, filter: "", page: 1 }, "Show all"),
    );
  return card(
    "Events",
    { tools },
    loaded(history, (data) => eventsTable(data, place)),
  );
}

function recordsCard(place, records) {
  const total = (records.data ?? records.previous)?.matching ?? 0;
  const filter = html("input", {
    name: "filter",
    type: "search",
    maxlength: 200,
    autocomplete: "off",
    spellcheck: "false",
    placeholder: "Filter these records",
    "aria-label": "Filter these records",
  });
  const rows = ({ keys }) => {
    if (keys.length)
      return recordsTable(
        keys.map((key) => ({ ...key, service: place.service })),
        {},
      );
    if (total) return note("No record on this page.");
    if (!place.filter.trim()) return note("etcd has no key here.");
    return note(
      "No record of this service matches. ",
      link({ search: place.filter }, "Search all services"),
    );
  };
  return card("Records", { tools: [filter, pager(place, total)] }, loaded(records, rows));
}

export function draw(place, { overview, summary, timeline, history, records }) {
  const { data } = summary;
  const levels = (timeline.data ?? timeline.previous)?.levels ?? [];
  const colourOf = colours(levels);
  const plot = loaded(timeline, (each) =>
    chart(each, history.data, colourOf, showMore(place, "events")),
  );
  const past = card("Timeline", { tools: spanChoice(place) }, plot);
  if (summary.status === 404) {
    const existed = history.data?.events.length > 0 || levels.some((level) => level.ready);
    return [
      heading(place, summary),
      card(
        "No such service",
        { tone: "alarm" },
        note(text(summary.error)),
        note(link({ search: place.service }, "Search for this name")),
      ),
      existed && [past, eventsCard(place, history)],
    ];
  }
  const problems = data?.service.problems ?? [];
  return [
    heading(place, summary),
    problems.length > 0 &&
      card(
        "Needs attention",
        { tone: "alarm" },
        list(
          problems.map((each) => text(each)),
          20,
        ),
      ),
    loaded(summary, ({ service }) => counts(service)),
    past,
    data &&
      html(
        "div",
        { class: "pair", "data-key": "pair" },
        sharesCard(data, colourOf),
        rulesCard(data),
      ),
    data?.drains.length > 0 && card("Drains", {}, drainsTable(data, {})),
    recordsCard(place, records),
    eventsCard(place, history),
    data && card("Consumers", {}, consumersTable(data, overview.data, summary)),
  ];
}
