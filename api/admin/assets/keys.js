// Keyboard shortcuts. Everything can also be reached with Tab.

let going = false; // the last key was g

function step(by) {
  const links = [...document.querySelectorAll("main .lead > a")];
  const at = links.findIndex((link) => link.closest("tr").contains(document.activeElement));
  links[Math.max(0, at + by)]?.focus();
}

const showKeys = () => document.getElementById("keys")?.showModal();
const shortcuts = {
  "/": () => document.querySelector("[data-search]")?.focus(),
  "?": showKeys,
  g: () => { going = true; },
  j: () => step(1),
  k: () => step(-1),
};

document.getElementById("show-keys")?.addEventListener("click", showKeys);

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, dialog")) return;
  const section = going && document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  going = false;
  if (section) section.click();
  else if (Object.hasOwn(shortcuts, event.key)) shortcuts[event.key]();
  else return;
  event.preventDefault();
});
