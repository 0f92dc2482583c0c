// Keeps a view current: fetches it again, and changes only what differs.

const everyMs = 2000;
const patienceMs = 10000;
const calendar = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium" }); // as ISO 8601 writes it

let latest = 0; // an older reply must not overwrite a newer one
let shownAt = new Date();
let stopped = false;
let pressing = false;

function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const text = calendar.format(new Date(time.dateTime));
    if (time.classList.contains("clock")) time.textContent = text;
    else time.title = text;
  }
}

// Nodes with the same key are the same thing. A link or a form never turns
// into another one, so what has the focus goes on meaning what it meant.
function keyOf(node) {
  return node.nodeName + (node.getAttribute?.("id") ?? node.getAttribute?.("action") ?? node.getAttribute?.("href") ?? "");
}

function morph(old, fresh, force) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("input, textarea, select:focus, dialog, form[aria-busy]") || old.isEqualNode(fresh)) return;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const spare = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  let lingering = null; // gone from the view, and here until it loses the focus
  for (const gone of [...spare.values()].flat()) {
    if (!force && gone.contains(document.activeElement)) lingering = gone;
    else gone.remove();
  }
  let previous = null;
  for (const [kept, node] of pairs) {
    if (kept) morph(kept, node, force);
    const child = kept ?? node;
    let place = previous ? previous.nextSibling : old.firstChild;
    if (kept && place && place === lingering) place = place.nextSibling;
    // Moving a node would take its focus, so the others move around it.
    if (child !== place && !child.contains(document.activeElement)) old.insertBefore(child, place);
    previous = child;
  }
}

function selecting() {
  return !getSelection().isCollapsed && !document.activeElement.matches("input, textarea");
}

// refresh, when forced, also removes what has the focus: the reader asked for the change.
export async function refresh(force) {
  const mine = ++latest;
  let problem = "";
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(patienceMs) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (mine !== latest || (!force && (pressing || selecting()))) return;
    const worthKeeping = !document.getElementById("problem");
    if (reply.status === 401) problem = "you are signed out; reload to sign in";
    else if (!page.getElementById("main")) problem = `the member answers ${reply.status}`;
    else if (reply.status >= 500 && worthKeeping) problem = page.querySelector("#problem p").textContent;
    else {
      localize(page);
      for (const part of document.querySelectorAll("[data-live]")) morph(part, page.getElementById(part.id), force);
      shownAt = new Date();
    }
  } catch {
    problem = "this member does not answer; any other serves the same page";
  }
  if (mine !== latest) return;
  const stale = document.getElementById("stale");
  const text = problem && `This is as it was at ${calendar.format(shownAt)}: ${problem}.`;
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = !problem;
  showLive();
}

function showLive() {
  const live = document.getElementById("live");
  if (!live) return;
  const failing = !document.getElementById("stale").hidden;
  live.textContent = stopped ? "Stopped" : selecting() ? "Held" : failing ? "Stale" : "Live";
  live.classList.toggle("on", live.textContent === "Live");
}

export async function startRefreshing() {
  localize(document);
  document.getElementById("zone").textContent = calendar.resolvedOptions().timeZone;
  if (document.querySelector("[data-still]")) return;
  document.getElementById("live").addEventListener("click", () => { stopped = !stopped; showLive(); });
  document.addEventListener("selectionchange", showLive);
  // A row must not slide away between the press and the release of a click.
  for (const type of ["pointerdown", "pointerup", "pointercancel", "pointermove"]) {
    document.addEventListener(type, (event) => { pressing = event.buttons > 0; });
  }
  showLive();
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, everyMs));
    if (!stopped && !document.hidden) await refresh(false);
  }
}
