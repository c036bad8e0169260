// The first view: what is wrong, then the services, recent events, consumers and the fleet.

import { html } from "./dom.js";
import { get } from "./live.js";
import {
  andMore,
  badge,
  card,
  code,
  count,
  duration,
  link,
  list,
  liveBadge,
  loaded,
  note,
  number,
  pager,
  quiet,
  some,
  table,
  text,
} from "./parts.js";
import { rowsOf } from "./place.js";
import {
  consumersTable,
  drainsTable,
  eventsTable,
  nacks,
  servicesTable,
  spanChoice,
} from "./tables.js";

const MOST_OF_A_KIND = 5;
const SLOW_DRAIN = 10; // seconds; any drain waits a moment for the next poll

export const title = () => "Overview";

export function requests(place, daemon) {
  return {
    overview: get("v1/overview", rowsOf(place)),
    history: get("v1/history", { since: place.span, limit: place.events }),
    ...(daemon?.fleet && { fleet: { ...get("v1/fleet"), every: 5000 } }),
  };
}

// Pairs of a subject and what is wrong with it, the most far-reaching first.
function problems(daemon) {
  const { etcd, totals } = daemon;
  const each = (object, describe) => Object.entries(object ?? {}).flatMap(describe);
  const prefixed = (prefix, why) => why && [prefix, text(why)];
  const troubled = daemon.services.filter((service) => service.problems.length);
  const names = troubled.map(({ name }) => link({ service: name }, text(name)));
  const slow = daemon.drains.filter((drain) => drain.seconds >= SLOW_DRAIN);
  const kinds = {
    etcd: [
      !etcd.connected && ["out of reach", prefixed(": ", etcd.error)],
      etcd.connected && etcd.error && text(etcd.error),
      etcd.provisional && "no majority of the endpoints has confirmed this cluster yet",
      ...each(etcd.other_clusters, ([url]) => [[code(url), " belongs to another cluster"]]),
    ],
    Services: [
      totals.troubled > 0 && [
        `${number(totals.troubled)} of ${number(totals.services)} in trouble`,
        totals.stale > 0 && `, ${number(totals.stale)} stale`,
        totals.unknown > 0 && `, ${number(totals.unknown)} unknown`,
        names.length > 0 && [
          ": ",
          some(names, MOST_OF_A_KIND, Math.max(0, totals.troubled - names.length)),
        ],
      ],
    ],
    Config: [
      prefixed("the last reload was refused, so the old config stays: ", daemon.config.error),
    ],
    Patterns: each(daemon.patterns, ([name, pattern]) =>
      [
        etcd.connected && pattern.state !== "fresh" && text(pattern.error ?? pattern.state),
        pattern.hint && text(pattern.hint),
        pattern.passed_over > 0 && [
          `${count(pattern.passed_over, "name")} passed over: `,
          some(
            pattern.problems.map((why) => text(why)),
            3,
            pattern.passed_over - pattern.problems.length,
          ),
        ],
      ].map((why) => why && [text(name), ": ", why]),
    ),
    Fleet: (daemon.fleet?.problems ?? []).map((why) => text(why)),
    Hooks: each(daemon.hooks, ([name, hook]) => [
      prefixed([text(name), " is failing: "], hook.error),
    ]),
    xDS: nacks(daemon).map(({ client, type, reason }) => [
      text(client.node),
      ` refused ${type}: `,
      text(reason),
    ]),
    Drains: slow.map((drain) => [
      code(drain.address),
      " of ",
      text(drain.service),
      ` has waited ${duration(drain.seconds)}`,
      drain.laggards.length > 0 && [
        " for ",
        some(
          drain.laggards.map((name) => text(name)),
          3,
        ),
      ],
    ]),
    DNS: each(daemon.dns?.left_out, ([name, left]) => [
      [text(name), `: its SRV answer leaves out ${number(left)}`],
    ]),
    Disk: [
      prefixed("state cannot be saved: ", daemon.state.error),
      prefixed("history cannot be saved: ", daemon.state.history_error),
    ],
  };
  return Object.entries(kinds)
    .map(([subject, found]) => [subject, found.filter(Boolean)])
    .filter(([, found]) => found.length);
}

function problemsCard(daemon, feed) {
  const found = problems(daemon);
  if (!found.length) {
    const verdict = `${count(daemon.totals.services, "service")}, and nothing needs attention.`;
    return (
      feed.current && html("p", { class: "verdict" }, badge("All clear", "good"), " ", verdict)
    );
  }
  const entry = ([subject, items]) => [
    html("dt", {}, subject),
    html("dd", {}, list(items, MOST_OF_A_KIND)),
  ];
  return card(
    "Needs attention",
    { tone: "alarm" },
    html("dl", { class: "problems" }, found.map(entry)),
  );
}

function servicesCard(place, feed) {
  const total = (feed.data ?? feed.previous)?.totals.services ?? 0;
  const rows = ({ services }) =>
    services.length
      ? servicesTable(services, feed)
      : note(total ? "No service on this page." : "No service yet.");
  return card("Services", { tools: pager(place, total) }, loaded(feed, rows));
}

function fleetDetail(fleet, feed, ownName) {
  const sidecarColumns = [
    {
      title: "Sidecar",
      kind: "name",
      cell: (s) => [text(s.name), s.name === ownName && [" ", quiet("this one")]],
    },
    { title: "State", kind: "state", cell: (s) => liveBadge(s.state, feed) },
    { title: "Note", kind: "prose", cell: (s) => s.note && text(s.note) },
  ];
  const laggards = (drain) =>
    Object.entries(drain.laggards).map(([name, why]) => [text(name), ": ", text(why)]);
  const drainColumns = [
    { title: "Draining", kind: "name", cell: (d) => some(d.addresses.map(code), 5) },
    { title: "Keys", kind: "titled short", cell: (d) => code(d.keys) },
    { title: "Sidecars done", kind: "number", cell: (d) => number(d.answered) },
    { title: "Held up by", kind: "titled", cell: (d) => list(laggards(d), 10, d.more_laggards) },
  ];
  return [
    fleet.drains.length > 0 && table(drainColumns, fleet.drains, (d) => `${d.keys} ${d.addresses}`),
    andMore(fleet.more_drains),
    table(sidecarColumns, fleet.sidecars, (s) => s.name),
    andMore(fleet.more_sidecars),
    feed.askedAt && note(`Read from etcd ${duration(fleet.age_seconds + feed.age / 1000)} ago.`),
  ];
}

export function draw(place, { overview, history, fleet }) {
  const daemon = overview.data ?? overview.previous;
  const rules = daemon?.fleet?.rules ?? [];
  return [
    html("h1", { class: "unseen" }, title()),
    daemon && problemsCard(daemon, overview),
    servicesCard(place, overview),
    daemon?.drains.length > 0 &&
      card("Drains held up", {}, drainsTable(daemon, { withService: true })),
    rules.length > 0 &&
      card(
        "Rules in force",
        {},
        list(
          rules.map((rule) => text(rule)),
          50,
        ),
      ),
    card(
      "Events",
      { tools: spanChoice(place) },
      loaded(history, (data) => eventsTable(data, place)),
    ),
    daemon && card("Consumers", {}, consumersTable(daemon, daemon, overview)),
    fleet &&
      card(
        "Fleet",
        {},
        loaded(fleet, (data) => fleetDetail(data, fleet, daemon?.fleet?.name)),
      ),
  ];
}
