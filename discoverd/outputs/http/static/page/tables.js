// The tables that more than one view shows: services, records, events, drains and consumers.

import { html } from "./dom.js";
import {
  andMore,
  badge,
  byVersion,
  code,
  duration,
  eventName,
  link,
  liveBadge,
  moment,
  note,
  number,
  quiet,
  showMore,
  some,
  table,
  text,
  toneOf,
  versionName,
} from "./parts.js";
import { SPANS, href } from "./place.js";

const XDS_TYPES = ["cds", "lds", "eds"];

const serviceLink = (service) => link({ service }, text(service));
const addressLink = (service, address) => link({ service, filter: address }, code(address));
const line = (...content) => html("div", {}, content);

export function stateBadges(service, feed) {
  const age = service.stale && service.age_seconds !== null && duration(service.age_seconds);
  return [
    liveBadge(service.state, feed),
    age && [" ", quiet(`${age} old`)],
    service.ready === 0 && [" ", badge("empty", "bad")],
    service.fallback && [" ", badge("fallback")],
    service.held > 0 && [" ", badge(`${number(service.held)} held`, "warn")],
  ];
}

// Unknown is not zero.
export function amount(value, alarming) {
  if (value === null) return quiet("?");
  return html("span", { class: alarming ? "bad" : value === 0 && "zero" }, number(value));
}

function versions(service) {
  const names = Object.keys(service.versions);
  names.sort((a, b) => service.versions[b] - service.versions[a] || byVersion(b, a));
  const items = names.map((name) => [
    versionName(name),
    quiet(` ×${number(service.versions[name])}`),
  ]);
  return some(items, 3, service.more_versions);
}

export function servicesTable(services, feed) {
  const columns = [
    { title: "Service", kind: "name", cell: (s) => serviceLink(s.name) },
    { title: "State", kind: "state", cell: (s) => stateBadges(s, feed) },
    { title: "Ready", kind: "number", cell: (s) => amount(s.ready, s.ready === 0) },
    { title: "Draining", kind: "number", cell: (s) => amount(s.draining) },
    { title: "Filtered", kind: "number", cell: (s) => amount(s.filtered) },
    { title: "Rejected", kind: "number", cell: (s) => amount(s.rejected, s.rejected > 0) },
    { title: "Versions", kind: "titled", cell: versions },
    { title: "Problems", kind: "prose", cell: (s) => s.problems.map((each) => line(text(each))) },
  ];
  return table(
    services.some((s) => s.problems.length) ? columns : columns.slice(0, -1),
    services,
    (s) => s.name,
  );
}

// Each row is a key as `explain` gives it, with its service.
export function recordsTable(rows, { withService }) {
  const labels = (row) =>
    Object.entries(row.labels ?? {}).map(([name, value]) => [text(name), "=", text(value)]);
  const address = (row) =>
    row.service ? addressLink(row.service, row.address) : code(row.address);
  const columns = [
    withService && {
      title: "Service",
      kind: "name",
      cell: (r) => (r.service ? serviceLink(r.service) : quiet("none")),
    },
    { title: "Address", kind: "address", cell: (r) => (r.address ? address(r) : quiet("none")) },
    {
      title: "State",
      kind: "state",
      cell: (r) => [badge(r.status), r.held === true && [" ", badge("held")]],
    },
    { title: "Version", kind: "titled short", cell: (r) => (r.version ? text(r.version) : null) },
    { title: "Key", kind: "titled", cell: (r) => code(r.key) },
    { title: "Labels", kind: "titled", cell: (r) => some(labels(r), 12) },
    { title: "Reason", kind: "prose", cell: (r) => text(r.reason) },
  ];
  return table(columns.filter(Boolean), rows, (r) => `${r.service} ${r.key}`);
}

export function spanChoice(place) {
  const choice = ([span, label]) =>
    html(
      "a",
      { href: href({ ...place, span }), "aria-current": span === place.span && "true" },
      label,
    );
  return html(
    "nav",
    { class: "choice", "aria-label": "Time span" },
    Object.entries(SPANS).map(choice),
  );
}

export function eventsTable(history, place) {
  const named = (event) => event.service !== "*";
  const subject = (event) => {
    if (event.count) return `${number(event.count)} events`;
    if (!event.address) return event.key ? code(event.key) : null;
    return named(event) ? addressLink(event.service, event.address) : code(event.address);
  };
  const columns = [
    {
      title: "Time",
      kind: "time",
      cell: (e) => html("time", { datetime: e.time, title: e.time }, moment(new Date(e.time))),
    },
    !place.service && {
      title: "Service",
      kind: "name",
      cell: (e) => (named(e) ? serviceLink(e.service) : quiet("many")),
    },
    { title: "Event", kind: "state", cell: (e) => badge(eventName(e.event), toneOf(e.event)) },
    { title: "Instance", kind: "address", cell: subject },
    { title: "Version", kind: "short", cell: (e) => (e.version ? text(e.version) : null) },
    { title: "Reason", kind: "prose", cell: (e) => text(e.reason) },
  ];
  const keyOf = (e) => [e.time, e.service, e.event, e.key].join(" ");
  return [
    history.warning ? note(badge("incomplete", "warn"), " ", text(history.warning)) : null,
    history.events.length
      ? table(columns.filter(Boolean), history.events.toReversed(), keyOf)
      : note(`No event in the last ${SPANS[place.span]}.`),
    andMore(history.earlier, " before these", showMore(place, "events")),
  ];
}

export function drainsTable({ drains, more_drains }, { withService }) {
  const holders = (drain) => {
    if (drain.laggards.length)
      return some(
        drain.laggards.map((name) => text(name)),
        10,
      );
    return drain.reason ? text(drain.reason) : quiet("nobody");
  };
  const columns = [
    withService && { title: "Service", kind: "name", cell: (d) => serviceLink(d.service) },
    { title: "Address", kind: "address", cell: (d) => addressLink(d.service, d.address) },
    { title: "State", kind: "state", cell: (d) => badge(d.drained ? "drained" : "waiting") },
    {
      title: "For",
      kind: "titled short",
      cell: (d) => (d.seconds === null ? quiet("?") : duration(d.seconds)),
    },
    { title: "Held up by", kind: "titled", cell: holders },
  ];
  return [
    table(columns.filter(Boolean), drains, (d) => `${d.service} ${d.address}`),
    andMore(more_drains),
  ];
}

// The updates that xDS clients have refused, as {client, type, reason}.
export function nacks(daemon) {
  return daemon.xds.clients.flatMap((client) =>
    XDS_TYPES.filter((type) => typeof client[type]?.nack === "string").map((type) => ({
      client,
      type: type.toUpperCase(),
      reason: client[type].nack,
    })),
  );
}

function errorsOf(consumer, daemon) {
  if (!daemon) return [];
  if (consumer.kind === "hook") return [daemon.hooks[consumer.name]?.error].filter(Boolean);
  if (consumer.kind !== "xds") return [];
  const own = nacks(daemon).filter(
    ({ client }) => consumer.name === `${client.peer ?? "unix"} ${client.node}`,
  );
  return own.map(({ type, reason }) => `refused ${type}: ${reason}`);
}

export function consumersTable({ consumers, more_consumers }, daemon, feed) {
  if (!consumers.length)
    return note("No load balancer, client or hook has read from this daemon lately.");
  const detail = (consumer) => [
    consumer.holds_up.length > 0 &&
      line("holds up ", some(consumer.holds_up.map(code), 10, consumer.more_holds_up)),
    errorsOf(consumer, daemon).map((error) => line(text(error, "bad"))),
  ];
  const state = (consumer) => {
    if (!consumer.current) return badge(`${duration(consumer.lag_seconds)} behind`, "warn");
    return errorsOf(consumer, daemon).length ? badge("failing") : liveBadge("up to date", feed);
  };
  const columns = [
    { title: "Consumer", kind: "name", cell: (c) => [text(c.name), " ", quiet(c.kind)] },
    { title: "State", kind: "state", cell: state },
    {
      title: "Services",
      kind: "titled",
      cell: (c) => some(c.services.map(serviceLink), 5, c.more_services),
    },
    { title: "Detail", kind: "prose", cell: detail },
  ];
  return [table(columns, consumers, (c) => `${c.kind} ${c.name}`), andMore(more_consumers)];
}
