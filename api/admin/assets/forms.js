// Sends forms without leaving them, so that a refusal costs nothing that was typed.
import { refresh } from "./refresh.js";

const toastMs = 6000;
const typingMs = 200;
let toastTimer, typingTimer;

function toast(message, failed) {
  const box = document.getElementById("toast");
  box.textContent = message;
  box.className = failed ? "failed" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { box.textContent = ""; }, failed ? 3 * toastMs : toastMs);
}

function confirmed(question, verb) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector(".primary").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

function fill(box, text) {
  if (!box) return;
  box.textContent = text ?? "";
  box.hidden = !text;
}

// Fields named id and action hide those properties of a form, hence getAttribute.
async function send(form, button) {
  try {
    const reply = await fetch(form.getAttribute("action"), { method: "POST", body: new URLSearchParams(new FormData(form, button)) });
    const text = await reply.text();
    if (reply.headers.get("Content-Type") === "application/json") return { ok: reply.ok, ...JSON.parse(text) };
    return { message: `The request was refused with status ${reply.status}. ${text.slice(0, 200)}` };
  } catch {
    return { message: "This member does not answer, so the change may or may not have been saved." };
  }
}

async function act(form, button) {
  if (form.ariaBusy || (form.dataset.confirm && !(await confirmed(form.dataset.confirm, button.textContent)))) return;
  form.ariaBusy = "true";
  const result = await send(form, button);
  form.ariaBusy = null;

  const alert = form.querySelector("[role=alert]");
  fill(alert, result.ok ? "" : result.message);
  fill(form.querySelector(".report"), result.report);
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
  if (!result.ok) {
    const field = form.elements.namedItem(result.field?.split(".")[0]);
    field?.setAttribute("aria-invalid", "true");
    field?.focus();
    if (alert) alert.scrollIntoView({ block: "nearest" });
    else toast(result.message, true);
  } else if (form.matches("#sign-in")) {
    // The form stands in for whichever view was asked for.
    if (location.pathname.endsWith("/sign-in")) location.replace("./");
    else location.reload();
  } else if (result.location && new URL(result.location, location.href).href !== location.href) {
    sessionStorage.setItem("toast", result.message);
    location.assign(result.location);
  } else {
    toast(result.message);
    form.querySelector("dialog")?.close();
    if (document.querySelector("[data-still]")) return;
    const around = form.closest(".actions, tbody");
    await refresh(true);
    if (!form.isConnected) (around?.isConnected && around.querySelector("a, button") || document.getElementById("main")).focus({ preventScroll: true });
  }
}

function queryOf(form) {
  return new URLSearchParams([...new FormData(form)].filter(([, value]) => value !== ""));
}

function filter(form) {
  history.replaceState(null, "", `?${queryOf(form)}`);
  refresh(true);
}

let previews = 0;
async function preview(form) {
  const mine = ++previews;
  const query = new URLSearchParams({ cron: form.elements.cron.value, time_zone: form.elements.time_zone.value });
  const html = await fetch(`preview?${query}`).then((reply) => reply.text(), () => "This member does not answer.");
  if (mine === previews) document.getElementById("preview").replaceChildren(...new DOMParser().parseFromString(html, "text/html").body.childNodes);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method === "post") act(form, event.submitter);
  else if (form.matches("#filter, #ask")) filter(form);
  else return;
  event.preventDefault();
});

document.addEventListener("input", ({ target }) => {
  const follow = target.closest("#filter") ? filter : target.matches("[data-previewed]") ? preview : null;
  if (!follow) return;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(follow, typingMs, target.form);
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-opens]")) target.nextElementSibling.showModal();
  if (target.matches("[data-closes]")) target.closest("dialog").close();
});

// A link may carry the token after #, which browsers send to no server.
function signInByLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  const form = document.getElementById("sign-in");
  if (!form) return;
  form.elements.token.value = token;
  form.requestSubmit();
}
addEventListener("hashchange", signInByLink);
signInByLink();

toast(sessionStorage.getItem("toast") ?? "");
sessionStorage.removeItem("toast");
