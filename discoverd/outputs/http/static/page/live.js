// Asks the daemon for what is on screen, again and again, and knows how far to trust the replies.
//
// A feed is one URL with its last reply. A round asks all of a view's feeds at once. Between
// rounds, a ping shows whether the daemon still answers.

const TICK = 1000;
const DAEMON_SHARE = 0.05; // of its time, for one open page
const PATIENCE = 3000; // with no answer for this long, the daemon counts as silent
const SHELF_LIFE = 10_000; // the daemon itself calls a set stale after this long
const LONGEST_REST = 20_000;
const TIMEOUT = 30_000;
const REMEMBERED = 40; // feeds of earlier views, to show while the daemon is away

// One clock stops while the computer sleeps, and the other can be set back. They are read once
// until the script yields, so that all parts of one drawing agree on what is out of date.
let reading = null;
function stamp() {
  if (!reading) queueMicrotask(() => (reading = null));
  return (reading ??= { wall: Date.now(), steady: performance.now() });
}
const since = (then) => Math.max(stamp().wall - then.wall, stamp().steady - then.steady);

const remembered = new Map();
let feeds = {};
let changed = () => {};
let failure = null; // {kind, at}, until a request made after it succeeds
let waitingSince = null;
let pinging = false;
let roundTimes = [];
let lastRound = null;
let roundsOpen = 0;

// Why nothing on the page can be trusted: "silent", "signed-out", or null.
export function trouble() {
  return failure?.kind ?? (waitingSince && since(waitingSince) > PATIENCE ? "silent" : null);
}

function fail(kind) {
  failure = { kind, at: performance.now() };
}

// In milliseconds. The median of three, so that one hiccup does not slow the page down.
export function restTime() {
  const typical = roundTimes.toSorted((a, b) => a - b)[1];
  return Math.min(LONGEST_REST, typical / DAEMON_SHARE);
}

async function request(path, signal) {
  waitingSince ??= stamp();
  // From the origin, because fetch refuses a page URL that holds credentials.
  const url = new URL(path, location.origin + location.pathname);
  const reply = await fetch(url, { signal, cache: "no-store" });
  waitingSince = null;
  // Anything but JSON is from a proxy in front of the daemon.
  const body = reply.status === 401 ? null : await reply.json();
  const time = Number(reply.headers.get("Server-Timing")?.match(/dur=([\d.]+)/)?.[1] ?? 0);
  return { status: reply.status, body, time };
}

class Feed {
  data = null;
  error = null; // the daemon's refusal, in place of data
  status = null;
  askedAt = null; // of the request that this reply answers
  previous = null; // stands in while this one loads, so that turning a page moves nothing
  #asking = null;

  // With `every`, the daemon waits for etcd to answer: ask that seldom, and do not count the time.
  constructor({ path, every = 0 }) {
    Object.assign(this, { path, every });
  }

  get age() {
    return this.askedAt && since(this.askedAt);
  }

  get current() {
    return this.askedAt !== null && !trouble() && this.age < SHELF_LIFE + this.every;
  }

  // Gives the time that the daemon took.
  async ask() {
    if (this.#asking || (this.askedAt && this.age < this.every)) return 0;
    const asking = (this.#asking = new AbortController());
    const timer = setTimeout(() => asking.abort("timeout"), TIMEOUT);
    const askedAt = stamp();
    try {
      const { status, body, time } = await request(this.path, asking.signal);
      if (status === 401) {
        fail("signed-out");
        return 0;
      }
      if (failure?.at < askedAt.steady) failure = null;
      const [data, error] = status === 200 ? [body, null] : [null, body.error ?? `HTTP ${status}`];
      Object.assign(this, { status, data, error, askedAt, previous: null });
      return time;
    } catch {
      if (asking.signal.reason !== "left") fail("silent");
      return 0;
    } finally {
      clearTimeout(timer);
      if (this.#asking === asking) this.#asking = null;
      changed();
    }
  }

  leave() {
    this.#asking?.abort("left");
    this.#asking = null;
  }
}

async function round() {
  const counted = Object.values(feeds).filter((feed) => !feed.every);
  for (const feed of Object.values(feeds)) if (feed.every) feed.ask();
  lastRound = stamp();
  roundsOpen += 1;
  const times = await Promise.all(counted.map((feed) => feed.ask()));
  roundsOpen -= 1;
  roundTimes = [...roundTimes.slice(-2), Math.max(...times)];
}

async function ping() {
  pinging = true;
  try {
    await request("healthz", AbortSignal.timeout(TIMEOUT));
  } catch {
    fail("silent");
  }
  pinging = false;
  changed();
}

function tick() {
  if (document.hidden) return;
  if (!roundsOpen && (failure || since(lastRound) >= restTime())) round();
  else if (!pinging) ping();
  changed();
}

// Follows these requests, by name, in place of the last ones. Gives their feeds by the same names.
export function follow(requests, sameView) {
  const before = feeds;
  feeds = {};
  for (const [name, wanted] of Object.entries(requests)) {
    const old = remembered.get(wanted.path);
    const feed = old && (old === before[name] || trouble()) ? old : new Feed(wanted);
    if (sameView && !feed.askedAt && feed !== before[name]) {
      feed.previous = before[name]?.data ?? before[name]?.previous ?? null;
    }
    remembered.delete(feed.path);
    remembered.set(feed.path, (feeds[name] = feed));
  }
  for (const [name, feed] of Object.entries(before)) if (feed !== feeds[name]) feed.leave();
  for (const path of [...remembered.keys()].slice(0, -REMEMBERED)) remembered.delete(path);
  roundTimes = [0, 0, 0];
  round();
  return feeds;
}

export function start(onChange) {
  changed = onChange;
  setInterval(tick, TICK);
  document.addEventListener("visibilitychange", tick);
}

// A request for `follow`. Parameters that are empty are left out.
export function get(route, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value || value === 0);
  return { path: given.length ? `${route}?${new URLSearchParams(given)}` : route };
}
