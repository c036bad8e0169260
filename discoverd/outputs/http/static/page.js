// The status page. All text enters the document as text nodes, never as markup.
const PAGE = 100;
const $ = (id) => document.getElementById(id);

let now = null; // the last /status
let records = { for: null, rows: [], note: "" };
let page = 0;

function element(tag, content, className = "") {
  const node = document.createElement(tag);
  node.append(...[content ?? ""].flat());
  node.className = className;
  return node;
}

const cell = (content, className) => element("td", content, className);

// Replaces only the cells that differ, so focus and selections survive a refresh.
function fill(id, rows, whenEmpty) {
  const body = $(id);
  if (!rows.length) rows = [[Object.assign(cell(whenEmpty, "quiet"), { colSpan: 9 })]];
  rows.forEach((cells, index) => {
    const row = body.rows[index] ?? body.insertRow();
    if (row.cells.length !== cells.length) return row.replaceChildren(...cells);
    cells.forEach((next, column) => {
      const old = row.cells[column];
      if (old.isEqualNode(next)) return;
      const hadFocus = old.contains(document.activeElement);
      old.replaceWith(next);
      if (hadFocus) next.querySelector("a")?.focus();
    });
  });
  while (body.rows.length > rows.length) body.deleteRow(-1);
}

async function get(path) {
  // From the origin, because fetch refuses a page URL that holds credentials.
  const url = new URL(path, location.origin + location.pathname);
  const reply = await fetch(url, { signal: AbortSignal.timeout(5000) });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error);
  return body;
}

function selected() {
  const name = location.hash.slice(1);
  return Object.hasOwn(now.services, name) ? name : Object.keys(now.services)[0];
}

function versionBar(versions) {
  const names = Object.keys(versions).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const parts = names.map((name) => {
    const part = element("span", `${name || "none"} ×${versions[name]}`);
    part.title = part.textContent;
    part.style.flex = versions[name];
    return part;
  });
  return element("div", parts, "bar");
}

function serviceRow([name, service]) {
  const link = Object.assign(element("a", name), { href: `#${name}` });
  if (name === selected()) link.setAttribute("aria-current", "true");
  const state = [
    service.state,
    service.stale && service.age_seconds !== null && `${Math.round(service.age_seconds)} s old`,
    service.fallback && "fallback",
    service.held && `${service.held} held`,
  ];
  return [
    cell(link),
    cell(state.filter(Boolean).join(", "), service.state),
    cell(service.ready ?? "?", service.ready === 0 ? "number failing" : "number"),
    cell(service.draining ?? "?", "number"),
    cell(service.filtered ?? "?", "number"),
    cell(service.rejected ?? "?", service.rejected ? "number rejected" : "number"),
    cell(versionBar(service.versions)),
  ];
}

function consumerRow(consumer) {
  const error = consumer.kind === "hook" && now.hooks[consumer.name]?.error;
  const lag = consumer.current ? "none" : `${consumer.lag_seconds.toFixed(1)} s`;
  return [
    cell(consumer.kind),
    cell(consumer.name),
    cell(consumer.services.join(", ")),
    error ? cell(`${lag}: ${error}`, "failing") : cell(lag, consumer.current ? "current" : "behind"),
  ];
}

function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text; // or screen readers repeat it
}

function showStatus() {
  const { etcd } = now;
  setText("link", etcd.connected ? `Connected to etcd at ${etcd.endpoint}` : "etcd is out of reach");
  $("link").className = etcd.connected ? "fresh" : "failing";
  const refused = Object.entries(now.services).filter(([, each]) => each.error && etcd.connected);
  const problems = [
    etcd.error,
    ...Object.keys(etcd.other_clusters).map((url) => `${url} belongs to another cluster`),
    ...(now.fleet?.problems ?? []).map((why) => `fleet: ${why}`),
    ...Object.entries(now.patterns).flatMap(([name, each]) =>
      [etcd.connected && each.error, each.hint, ...each.problems].map((why) => why && `${name}: ${why}`),
    ),
    ...Object.entries(now.services).map(([name, each]) => each.hint && `${name}: ${each.hint}`),
    now.config.error && `Reload refused: ${now.config.error}`,
    now.state.error && `Cannot save state: ${now.state.error}`,
    ...refused.slice(0, 10).map(([name, each]) => `${name}: ${each.error}`),
  ];
  setText("problems", problems.filter(Boolean).join("\n"));
  fill("services", Object.entries(now.services).map(serviceRow), "No service yet.");
  fill("consumers", now.consumers.map(consumerRow), "No consumer lately.");
  const changes = now.changes.slice(0, 10).map((change) => [
    cell(new Date(change.version / 1000).toLocaleTimeString("en-GB")),
    cell(change.service),
    cell(change.revision, "number"),
    cell(change.moves.join(", ")),
  ]);
  fill("changes", changes, "No change yet.");
}

function showRecords() {
  const wanted = $("search").value.trim().toLowerCase();
  const found = records.rows.filter((row) => row.text.includes(wanted));
  const last = Math.max(0, Math.ceil(found.length / PAGE) - 1);
  page = Math.max(0, Math.min(page, last));
  const rows = found.slice(page * PAGE, (page + 1) * PAGE);
  const first = page * PAGE;
  setText("shown", rows.length ? `${first + 1}–${first + rows.length} of ${found.length}` : "");
  $("previous").ariaDisabled = page === 0;
  $("next").ariaDisabled = page === last;
  const cells = rows.map((row) => [
    cell(row.address, "code"),
    cell(row.held ? `${row.status}, held` : row.status, row.status),
    cell(row.version),
    cell(row.key, "code"),
    cell(row.labels),
    cell(row.reason, "quiet"),
  ]);
  fill("keys", cells, records.note || (wanted ? "No record matches." : "etcd has no key here."));
}

// A service's records are fetched again only when something under its prefix has been written.
async function loadRecords() {
  const name = selected();
  if (name === undefined) return;
  const { version, revision, state } = now.services[name];
  const stamp = [name, version, revision, state].join();
  if (stamp === records.for) return;
  let loaded;
  try {
    const rows = (await get(`v1/services/${name}/explain`)).keys.map((row) => {
      const labels = Object.entries(row.labels ?? {}).map((pair) => pair.join("=")).join(", ");
      const text = [row.address, row.status, row.version, row.key, labels, row.reason].join(" ");
      return { ...row, labels, text: text.toLowerCase() };
    });
    loaded = { for: stamp, rows };
  } catch (error) {
    loaded = { for: null, rows: [], note: error.message };
  }
  if (name !== selected()) return;
  records = loaded;
  setText("keys-title", `Records of ${name}`);
  showRecords();
}

async function refresh() {
  const started = performance.now();
  try {
    now = await get("status");
    document.body.className = "";
    showStatus();
    await loadRecords();
  } catch (error) {
    document.body.className = "away";
    $("link").className = "failing";
    setText("link", "The daemon does not answer");
    setText("problems", `What follows is out of date. ${error.message}`);
  }
  // An open page should take a tenth of the daemon's time at most.
  setTimeout(refresh, Math.min(10000, Math.max(1000, 10 * (performance.now() - started))));
}

function turnTo(number) {
  page = number;
  showRecords();
}

$("search").addEventListener("input", () => turnTo(0));
$("previous").addEventListener("click", () => turnTo(page - 1));
$("next").addEventListener("click", () => turnTo(page + 1));
addEventListener("hashchange", () => {
  page = 0;
  showStatus();
  loadRecords();
});
refresh();
