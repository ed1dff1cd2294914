// The server draws every page, and they all work without this script. It keeps
// them up to date, answers forms as they are typed, and confirms in a dialog.

const main = document.querySelector("main");
const dialog = document.querySelector("dialog");
const liveButton = document.querySelector("#live");

// load parses with XMLHttpRequest, because the policy lets no string become markup.
function load(url) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", url);
    request.responseType = "document";
    request.timeout = 30_000;
    request.onloadend = () => resolve({ status: request.status, content: request.response?.querySelector("main#main") });
    request.send();
  });
}

// span is as in text.go.
function span(milliseconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];
  const seconds = Math.floor(Math.max(0, milliseconds) / 1000);
  const i = units.findIndex(([length]) => seconds >= length);
  if (i < 0 || i === units.length - 1) return seconds + "s";
  const [[large, largeName], [small, smallName]] = units.slice(i);
  const rest = Math.floor((seconds % large) / small);
  return Math.floor(seconds / large) + largeName + (rest ? ` ${rest}${smallName}` : "");
}

const localTime = new Intl.DateTimeFormat(undefined, {
  year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short",
});

// The reader's clock may be wrong, and a test's broker may be ahead.
let brokerIsAhead = main.dataset.now - Date.now();

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function tellTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = Date.parse(time.dateTime);
    if (!Number.isFinite(at)) continue;
    const exact = localTime.format(at);
    const ahead = at - Date.now() - brokerIsAhead;
    const relative = Math.abs(ahead) < 1000 ? "now" : ahead > 0 ? "in " + span(ahead) : span(-ahead) + " ago";
    setText(time, { exact, relative, age: span(-ahead) }[time.dataset.as]);
    if (time.title) time.title = exact;
  }
}

tellTimes(document);
setInterval(() => document.hidden || tellTimes(document), 1000);

// A finger leaves :hover behind, and a mouse does not.
let hasMouse = false;
for (const type of ["pointermove", "pointerdown"]) addEventListener(type, (event) => (hasMouse = event.pointerType === "mouse"));

// inUse says whether moving a list's rows would move one from under its reader.
function inUse(list) {
  const selection = getSelection();
  return list.querySelector("details[open], :is(details, tr, li):has(:focus-visible)") ||
    (hasMouse && list.querySelector(":is(details, tr, li):hover")) ||
    (!selection.isCollapsed && list.contains(selection.anchorNode));
}

const keyOf = (node) => node.dataset?.key;

// morph makes a node like another in place, which keeps focus and scrolling. In a
// list that is in use the rows stay where they are, but their values still change.
// It returns whether that has left the list different.
function morph(old, fresh, holding) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return false;
  }
  if (old.matches("input, select")) return false;
  if (old.matches("details")) fresh.open = old.open;
  holding ||= old.matches("[data-hold]") && inUse(old);
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }

  const have = [...old.childNodes];
  const rows = new Map(have.filter(keyOf).map((row) => [keyOf(row), row]));
  const others = Map.groupBy(have.filter((child) => !keyOf(child)), (child) => child.nodeName);
  const keysOf = (parent) => [...parent.children].map(keyOf).filter(Boolean).join();
  const still = holding && keysOf(old) !== keysOf(fresh);
  let held = still;
  const want = [...fresh.childNodes].map((child) => {
    const same = keyOf(child) ? rows.get(keyOf(child)) : others.get(child.nodeName)?.shift();
    rows.delete(keyOf(child));
    if (same?.nodeName !== child.nodeName) return child;
    held = morph(same, child, holding) || held;
    return same;
  });
  if (still) {
    rows.forEach((row) => row.classList.add("gone"));
    return true;
  }
  const kept = new Set(want);
  have.forEach((child) => kept.has(child) || child.remove());
  want.forEach((child, i) => old.childNodes[i] === child || old.insertBefore(child, old.childNodes[i] ?? null));
  return held;
}

const states = { live: "Live", held: "Rows held", stopped: "Stopped", offline: "No answer", gone: "Gone" };

function show(state) {
  if (!liveButton || liveButton.dataset.state === state) return;
  liveButton.dataset.state = state;
  liveButton.textContent = states[state];
}

let stopped = false;
let unanswered = false; // what was typed
let timer;
let latest = 0;

function schedule(wait = Number(main.dataset.refresh ?? 2000)) {
  clearTimeout(timer);
  if ((unanswered || (liveButton && !stopped)) && !document.hidden) timer = setTimeout(refresh, wait);
}

async function refresh() {
  const turn = ++latest;
  const { status, content } = await load(location.href);
  if (turn !== latest) return;
  let state = status === 404 && content ? "gone" : "offline";
  if (status === 200 && content) {
    brokerIsAhead = content.dataset.now - Date.now();
    tellTimes(content);
    state = morph(main, content) ? "held" : "live";
    unanswered = false;
  } else if (unanswered) {
    main.className = "unanswered";
  }
  setText(document.querySelector("#unanswered"), unanswered ? "The server gave no answer to that. Trying again…" : "");
  if (!stopped) show(state);
  schedule(state === "offline" ? 2000 : undefined);
}

liveButton?.removeAttribute("hidden");
liveButton?.addEventListener("click", () => {
  stopped = !stopped;
  latest++;
  show(stopped ? "stopped" : "live");
  schedule(0);
});
document.addEventListener("visibilitychange", () => schedule(0));

// A rate takes two readings, so the second comes early.
schedule(Number(main.dataset.refresh) / 2 + 100);

let typing;
document.addEventListener("input", ({ target: { form } }) => {
  if (!form?.matches("[data-instant]")) return;
  clearTimeout(typing);
  clearTimeout(timer);
  latest++;
  unanswered = true;
  main.className ||= "asking";
  typing = setTimeout(() => {
    history.replaceState(null, "", "?" + new URLSearchParams(new FormData(form)));
    refresh();
  }, 150);
});

// searchOn asks for one stretch of a long search after another, until there is a page of results.
async function searchOn() {
  const resultsIn = (page) => page.querySelector("[data-results]") ?? page.querySelector(".list .messages");
  for (let next; (next = main.querySelector("a[data-continue]")); ) {
    const { status, content } = await load(next.href);
    if (status !== 200 || !content) return next.replaceChildren("No answer. Search on");
    tellTimes(content);
    resultsIn(main).append(...resultsIn(content).children);
    main.querySelector("[data-progress]").replaceWith(content.querySelector("[data-progress]"));
    if (resultsIn(main).querySelectorAll("details").length >= 25) return;
  }
}
searchOn();

document.addEventListener("click", async (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  // A double click's second half lands on whatever the first has put there.
  if (event.detail > 1 && event.target.closest("dialog, a[data-confirm], form[method=post] button")) return event.preventDefault();
  if (dialog.open && (event.target === dialog || event.target.closest("[data-close]"))) {
    event.preventDefault();
    return dialog.close();
  }
  const href = event.target.closest("a[data-confirm]")?.href;
  if (!href) return;
  event.preventDefault();
  const { content } = await load(href);
  if (!content) return location.assign(href);
  dialog.replaceChildren(content.querySelector(".question"));
  dialog.showModal();
});

// An action on a long queue takes a while.
document.addEventListener("submit", ({ target: form, submitter }) => {
  if (form.method === "post") submitter?.setAttribute("aria-busy", "true");
});

// Where a picture is wider than the screen, start at what the page is about.
const canvas = document.querySelector(".canvas");
const subject = canvas?.querySelector(".focus") ?? canvas?.querySelector(".queue.lit") ?? canvas?.querySelector(".queue");
if (subject) canvas.scrollLeft = subject.getBoundingClientRect().right - canvas.getBoundingClientRect().right + 40;

// A notice belongs to the action, and not to a reload or a copied address.
const query = new URLSearchParams(location.search);
if (query.has("done")) {
  query.delete("done");
  history.replaceState(null, "", "?" + query);
}
