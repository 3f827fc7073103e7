// Keeps pages up to date, and carries a long search on. Every page also works without this.
"use strict";

const REFRESH_MS = 2000;
const PAGE = 50;
const NOTICE_MS = 8000;

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function load(address) {
  // The page's own address may hold the credentials, which fetch refuses.
  const { pathname, search } = new URL(address);
  const signal = AbortSignal.timeout(15000);
  const response = await fetch(location.origin + pathname + search, { signal });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

let isPressing = false;
addEventListener("pointerdown", () => (isPressing = true));
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (isPressing = false));

const isInUse = () => isPressing || document.hidden || !getSelection().isCollapsed;

// Changes only what differs, so that focus, scrolling and open attempts stay as they are.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.tagName || old.tagName !== fresh.tagName || old.id !== fresh.id) {
    return old.replaceWith(fresh);
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((node, i) => (olds[i] ? patch(olds[i], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

async function refresh() {
  const noticed = location.href;
  const address = new URL(noticed);
  for (const name of ["did", "n"]) address.searchParams.delete(name);
  if (address.href !== noticed) history.replaceState(null, "", address.search || address.pathname);
  while (document.querySelector("[data-live]")) {
    await pause(REFRESH_MS);
    if (isInUse()) continue;
    const page = await load(performance.now() < NOTICE_MS ? noticed : address).catch(() => null);
    const fresh = page?.querySelector("main");
    document.getElementById("offline").hidden = Boolean(fresh);
    if (fresh && !isInUse()) patch(document.querySelector("main"), fresh);
  }
}

// The server looks for a moment at a time. This asks again until a page is full.
async function keepLooking() {
  const rowsOf = (page) => [...page.querySelectorAll("#tasks tr")];
  const searchedIn = (page) => page.getElementById("searched");
  const countOf = (page) => Number(searchedIn(page).textContent.replaceAll(",", ""));
  while (searchedIn(document) && rowsOf(document).length < PAGE) {
    const page = await load(document.querySelector("[rel=next]").href);
    if (!page.getElementById("results")) return;
    if (searchedIn(page)) {
      searchedIn(page).textContent = (countOf(document) + countOf(page)).toLocaleString("en");
    }
    const table = document.getElementById("tasks");
    if (!table) {
      document.getElementById("results").replaceWith(page.getElementById("results"));
    } else {
      table.append(...rowsOf(page));
      document.querySelector(".pager p").replaceWith(page.querySelector(".pager p"));
    }
    await pause(50);
  }
}

addEventListener("change", ({ target }) => {
  if (!target.matches("[data-all]")) return;
  for (const box of document.querySelectorAll("[form=selected]")) box.checked = target.checked;
});

refresh();
keepLooking();
