// Keeps all that the reader has chosen in the URL: #SERVICE?filter=TEXT&span=1h, or #?search=TEXT.

export const SPANS = {
  "15m": "15 min",
  "1h": "1 hour",
  "6h": "6 hours",
  "24h": "24 hours",
  "7d": "7 days",
};
export const PAGE_ROWS = 50;
export const MOST_ROWS = 1000;

const DEFAULTS = { search: "", filter: "", span: "24h", page: 1, events: 20, matches: 20 };

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function here() {
  const [, service, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const given = new URLSearchParams(query);
  const number = (name, most) => {
    const value = Number(given.get(name));
    return Number.isInteger(value) && value > 0 ? Math.min(value, most) : DEFAULTS[name];
  };
  return {
    service: decode(service),
    search: given.get("search") ?? "",
    filter: given.get("filter") ?? "",
    span: Object.hasOwn(SPANS, given.get("span")) ? given.get("span") : DEFAULTS.span,
    page: number("page", 1e6),
    events: number("events", MOST_ROWS),
    matches: number("matches", MOST_ROWS),
  };
}

export function href({ service = "", ...choices }) {
  const chosen = Object.entries(choices).filter(([name, value]) => value !== DEFAULTS[name]);
  const query = new URLSearchParams(chosen)
    .toString()
    .replaceAll("%3A", ":")
    .replaceAll("%2F", "/");
  return `#${encodeURIComponent(service)}${query && "?"}${query}`;
}

// The parameters that ask the daemon for this place's page of rows.
export const rowsOf = (place) => ({ offset: (place.page - 1) * PAGE_ROWS, limit: PAGE_ROWS });

// The text if it has the form host:port, since history can be searched only by a whole address.
export const asAddress = (text) => text.trim().match(/^(\[[\da-f:.]+\]|[\w.-]+):\d{1,5}$/i)?.[0];
