// The bar that never scrolls away: how old the data is, and any reason not to trust it.

import { html, show } from "./dom.js";
import { restTime, trouble } from "./live.js";
import { badge, count, duration, number, quiet, text } from "./parts.js";

const part = (selector) => document.querySelector(selector);

function notice(tone, headline, ...detail) {
  return html("p", { class: tone }, html("strong", {}, headline), " ", detail);
}

// Its text must not change every second, or a screen reader would never stop reading it.
function banner(daemon, service, old) {
  if (trouble() === "signed-out") {
    const button = html("button", { class: "button", name: "sign-in" }, "Sign in");
    return notice(
      "bad",
      "Sign in again.",
      "The daemon no longer accepts this browser's token. ",
      button,
    );
  }
  if (trouble())
    return notice("bad", "The daemon does not answer.", "All that follows is out of date.");
  if (daemon && !daemon.etcd.connected) {
    return notice("warn", "etcd is out of reach.", "Sets are stale or unknown until it answers.");
  }
  if (service?.stale)
    return notice("warn", "This service is stale.", "etcd has not confirmed it lately.");
  if (!service && daemon?.totals.stale) {
    const { stale, services } = daemon.totals;
    return notice(
      "warn",
      `Stale: ${number(stale)} of ${count(services, "service")}.`,
      "etcd has not confirmed them lately.",
    );
  }
  // A long rest is normal, and a notice that came and went with it would move the page.
  return (
    old &&
    restTime() < 5000 &&
    notice("warn", "Waiting for new data.", "What follows is out of date.")
  );
}

function linkBadge(daemon, old) {
  if (trouble()) return badge(trouble() === "silent" ? "no answer" : "signed out", "bad");
  if (!daemon) return badge("loading");
  if (old) return badge("unconfirmed");
  return daemon.etcd.connected ? badge("etcd connected", "good") : badge("no etcd", "warn");
}

// `overview` is the newest feed with the daemon's state. It may be from the view before this one.
export function drawHeader(feeds, overview) {
  const answered = [overview, ...Object.values(feeds)].filter(
    (feed) => feed.askedAt && !feed.every,
  );
  const old = answered.some((feed) => !feed.current);
  const age = Math.max(...answered.map((feed) => feed.age)) / 1000;
  const daemon = overview.data;
  document.body.classList.toggle("away", trouble() !== null);
  show(
    part(".link"),
    linkBadge(daemon, old),
    " ",
    answered.length > 0 && quiet(`data ${duration(age)} old`),
  );
  show(part(".banner"), banner(daemon, feeds.summary?.data?.service, old));
  show(
    part(".about"),
    daemon && [
      `discoverd ${daemon.discoverd} · up ${duration(daemon.uptime_seconds)} · `,
      daemon.etcd.endpoint
        ? ["etcd ", text(daemon.etcd.endpoint), ` at revision ${daemon.revision} · `]
        : null,
      `times in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`,
    ],
  );
}
