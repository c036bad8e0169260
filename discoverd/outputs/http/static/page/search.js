// The view of a search: the services and records that match, and an address's past.

import { get } from "./live.js";
import { andMore, card, loaded, note, pageTitle, showMore, text } from "./parts.js";
import { asAddress } from "./place.js";
import { eventsTable, recordsTable, servicesTable, spanChoice } from "./tables.js";

export const title = (place) => `Search for ${place.search}`;

export function requests(place) {
  const address = asAddress(place.search);
  return {
    overview: get("v1/overview", { limit: 0 }),
    found: get("v1/search", { search: place.search.trim(), limit: place.matches }),
    ...(address && {
      history: get("v1/history", { address, since: place.span, limit: place.events }),
    }),
  };
}

function matches(place, feed, { services, more_services, keys, more_keys }) {
  const rows = keys.map(({ service, key }) => ({ ...key, service }));
  const more = (rest) => andMore(rest, showMore(place, "matches"));
  return [
    services.length > 0 && card("Services", {}, servicesTable(services, feed), more(more_services)),
    rows.length > 0 &&
      card("Records", {}, recordsTable(rows, { withService: true }), more(more_keys)),
    !services.length && !rows.length && note("No service or record matches."),
  ];
}

export function draw(place, { overview, found, history }) {
  const unknown = overview.data?.totals.unknown > 0;
  return [
    pageTitle(["Search for ", text(place.search)]),
    unknown && note("Some services are unknown, so their records could not be searched."),
    loaded(found, (data) => matches(place, found, data)),
    history &&
      card(
        "Events",
        { tools: spanChoice(place) },
        loaded(history, (data) => eventsTable(data, place)),
      ),
  ];
}
