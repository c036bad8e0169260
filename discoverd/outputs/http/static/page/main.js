// Starts the page: picks the view that the URL names, and draws it whenever anything changes.
//
// A view is a module with `title(place)`, `requests(place, daemon)` and `draw(place, feeds)`.

import { show } from "./dom.js";
import { drawHeader } from "./header.js";
import * as live from "./live.js";
import * as overview from "./overview.js";
import { here, href } from "./place.js";
import * as search from "./search.js";
import * as service from "./service.js";

const TYPING_PAUSE = 250;

const main = document.querySelector("main");
let place, view, feeds;
let daemonFeed = null; // the last that brought the daemon's state, in any view
let frame = null;
let typing = null;
let jumpWhenLoaded = null;

function jumpTo(title) {
  const card = main.querySelector(`section[aria-label="${title}"]`);
  card?.scrollIntoView();
  card?.focus({ preventScroll: true });
}

function draw() {
  frame = null;
  if (feeds.overview.data) daemonFeed = feeds.overview;
  // Only the first reply says whether there is a fleet to ask about.
  const requests = view.requests(place, daemonFeed?.data);
  if (Object.keys(requests).length !== Object.keys(feeds).length)
    feeds = live.follow(requests, true);
  drawHeader(feeds, daemonFeed ?? feeds.overview);
  show(main, view.draw(place, feeds));
  for (const input of document.querySelectorAll("input")) {
    if (typing === null && input.value !== place[input.name]) input.value = place[input.name];
  }
  if (jumpWhenLoaded && Object.values(feeds).every((feed) => feed.askedAt)) {
    jumpTo(jumpWhenLoaded);
    jumpWhenLoaded = null;
  }
}

function arrive() {
  const before = { view, ...place };
  place = here();
  view = place.service ? service : place.search.trim() ? search : overview;
  const sameView = view === before.view && place.service === before.service;
  // A link to an address leads to its records. Typing in the filter moves nothing.
  const followed =
    place.filter && place.filter !== before.filter && document.activeElement.name !== "filter";
  jumpWhenLoaded = followed ? "Records" : null;
  feeds = live.follow(view.requests(place, daemonFeed?.data), sameView);
  document.title = `${view.title(place)} · discoverd`;
  draw();
  if (sameView || !before.view) return;
  scrollTo(0, 0);
  if (document.activeElement.name !== "search") main.focus({ preventScroll: true });
}

function submit({ name, value }) {
  const next = name === "search" ? { search: value } : { ...place, filter: value, page: 1 };
  // Back should undo the whole search, not one letter of it.
  if (place[name]) location.replace(href(next));
  else location.assign(href(next));
  stopTyping();
  arriveIfMoved();
}

function stopTyping() {
  clearTimeout(typing);
  typing = null;
}

function arriveIfMoved() {
  if (href(here()) === href(place)) return;
  stopTyping();
  arrive();
}

addEventListener("hashchange", arriveIfMoved);
addEventListener("input", ({ target }) => {
  stopTyping();
  typing = setTimeout(submit, TYPING_PAUSE, target);
});
addEventListener("keydown", (event) => {
  if (event.target.matches("input")) {
    if (event.key === "Enter") submit(event.target);
  } else if (event.key === "/" && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.querySelector("header input").select();
  }
});
addEventListener("click", ({ target }) => {
  if (target.name === "jump") jumpTo(target.value);
  // The browser asks for a password only when it loads a page.
  if (target.name === "sign-in") location.reload();
});

arrive();
live.start(() => (frame ??= requestAnimationFrame(draw)));
