// Keeps a page up to date, and says so when it isn't. Every page also works without this.
import { load, pause, sign } from "./common.js";

const REFRESH_MS = 2000;
const SLOW_MS = 4000;
const NOTICE_MS = 15000;
const AIMING_MS = 800;
const CONTROLS = "a, button, input, summary";

// What pressing a control does, as text. Two with the same effect are the same to the user.
function effectOf(element) {
  const control = element?.closest(`main :is(${CONTROLS})`);
  if (!control) return undefined;
  if (!control.form) return control.href ?? control.parentElement.id;
  return [control.formAction, control.form.action, control.name, control.textContent].join(" ");
}

const controlWith = (effect, page) =>
  [...page.querySelectorAll(`main :is(${CONTROLS})`)].find((one) => effectOf(one) === effect);

function keyOf(node) {
  if (!node.tagName) return node.nodeName;
  const name = node.id || node.dataset.key || node.getAttribute("href");
  return `${node.tagName} ${name || node.getAttribute("action") || node.classList[0]}`;
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
}

// Changes only what differs. Nodes are paired by key, so a row never turns into another row.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.tagName) return void (old.nodeValue = fresh.nodeValue);
  patchAttributes(old, fresh);
  const unpaired = new Map();
  for (const node of old.childNodes) {
    unpaired.set(keyOf(node), [...(unpaired.get(keyOf(node)) ?? []), node]);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const twin = unpaired.get(keyOf(node))?.shift();
    if (twin) patch(twin, node);
    return twin ?? node;
  });
  for (const node of [...unpaired.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

let pointer, isPressing;
for (const name of ["pointerover", "pointermove"]) {
  addEventListener(name, (event) => (pointer = event.pointerType === "touch" ? undefined : event));
}
addEventListener("pointerout", (event) => event.relatedTarget || (pointer = undefined));
addEventListener("pointerdown", () => (isPressing = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(name, () => (isPressing = false));
}

const pointedAt = () =>
  pointer && effectOf(document.elementFromPoint(pointer.clientX, pointer.clientY));

// A finger can't be seen aiming. So a button that has only just moved or appeared ignores a tap.
const movedAt = new WeakMap();
addEventListener("click", (event) => {
  const since = performance.now() - movedAt.get(event.target);
  if (event.pointerType === "touch" && since < AIMING_MS) event.preventDefault();
});

function patchNotingMoves(main, fresh) {
  const tops = () =>
    new Map([...main.querySelectorAll("button")].map((b) => [b, b.getBoundingClientRect().top]));
  const before = tops();
  patch(main, fresh);
  for (const [button, top] of tops()) {
    if (top !== before.get(button)) movedAt.set(button, performance.now());
  }
}

// Shows the fresh page, unless that changes what a click or a key would hit. Then it says why not.
function show(page) {
  const [main, fresh] = [document.querySelector("main"), page.querySelector("main")];
  const [aimed, focused] = [pointedAt(), effectOf(document.activeElement)];
  if (isPressing || !getSelection().isCollapsed) return "while text is selected";
  if (focused && !controlWith(focused, page)) return "while a link or button has the focus";
  const notice = main.querySelector("[role=status]");
  // What a button did is news for a moment. Later the page may well say otherwise.
  if (notice && performance.now() < NOTICE_MS) fresh.prepend(notice.cloneNode(true));
  const before = main.cloneNode(true);
  patchNotingMoves(main, fresh);
  const wouldMiss = aimed && pointedAt() !== aimed && (pointedAt() || controlWith(aimed, document));
  if (wouldMiss) patch(main, before);
  if (focused && effectOf(document.activeElement) !== focused) {
    controlWith(focused, document).focus({ preventScroll: true });
  }
  if (wouldMiss) return "while you point at a link or button";
  document.title = page.title;
  for (const part of ["header nav", "footer"]) {
    patch(document.querySelector(part), page.querySelector(part));
  }
}

async function refresh() {
  const slow = setTimeout(sign, SLOW_MS, "offline", true);
  const page = await load(location.href);
  clearTimeout(slow);
  const reason = page && show(page);
  sign("offline", !page);
  // An outage must show even while the page is held.
  const hidesOutage = Boolean(reason) && page.response.status >= 500;
  sign("outage", hidesOutage, page?.querySelector("h1")?.textContent);
  sign("held", Boolean(reason) && !hidesOutage, reason);
}

// The note of what a button did is not for a reload to show again.
const address = new URL(location.href);
for (const name of ["did", "n", "name"]) address.searchParams.delete(name);
if (address.search !== location.search) {
  history.replaceState(null, "", address.search || address.pathname);
}

let wake = () => {};
addEventListener("visibilitychange", () => wake());
while (document.querySelector("[data-live]")) {
  await Promise.race([pause(REFRESH_MS), new Promise((resolve) => (wake = resolve))]);
  if (!document.hidden) await refresh();
}
dispatchEvent(new Event("settled"));
