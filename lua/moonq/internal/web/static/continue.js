// The server does a long search or action a part at a time. This asks for the next part.
import { load, pause, sign } from "./common.js";

const PAGE = 50;
const RETRY_MS = 2000;

async function keepTrying(address, options) {
  for (;;) {
    const page = await load(address, options);
    const hasAnswered = Boolean(page) && page.response.status !== 503;
    sign("offline", !hasAnswered);
    if (hasAnswered) return page;
    await pause(RETRY_MS);
  }
}

async function keepLooking() {
  const rowsOf = (page) => [...page.querySelectorAll("#tasks tr")];
  const searchedIn = (page) => page.getElementById("searched");
  const countOf = (page) => Number(searchedIn(page).textContent.replaceAll(",", ""));
  enableButtons();
  while (searchedIn(document) && rowsOf(document).length < PAGE) {
    const page = await keepTrying(document.querySelector("[rel=next]").href);
    if (!page.getElementById("results")) return;
    // Its rows go on this page, so the ways back stay this page's.
    for (const link of page.querySelectorAll("[data-back]")) link.remove();
    page.querySelector(".pager").prepend(...document.querySelectorAll("[data-back]"));
    if (searchedIn(page)) {
      searchedIn(page).textContent = (countOf(document) + countOf(page)).toLocaleString("en");
    }
    const table = document.getElementById("tasks");
    if (!table) {
      document.getElementById("results").replaceWith(page.getElementById("results"));
    } else {
      table.append(...rowsOf(page));
      document.querySelector(".pager").replaceWith(page.querySelector(".pager"));
    }
    enableButtons();
    await pause(50);
  }
}

// The action is stored, so a step whose answer was lost is safe to send again.
async function keepActing() {
  for (let form; (form = document.getElementById("continue")); ) {
    form.querySelector("button").hidden = true;
    const page = await keepTrying(form.action, { method: "POST" });
    if (page.response.redirected) return location.replace(page.response.url);
    const progress = page.getElementById("progress");
    if (!progress) return document.querySelector("main").replaceWith(page.querySelector("main"));
    document.getElementById("progress").replaceWith(progress);
  }
}

// The buttons for the selected tasks work only while some are.
function enableButtons() {
  const isEmpty = !document.querySelector("[form=selected]:checked");
  for (const button of document.querySelectorAll("[formaction]")) button.disabled = isEmpty;
}

addEventListener("change", ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const box of document.querySelectorAll("[form=selected]")) box.checked = target.checked;
  }
  enableButtons();
});
// Enter on a checkbox would press its form's first button.
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.type === "checkbox") event.preventDefault();
});
addEventListener("pageshow", enableButtons);

// A page that was opened during an outage gets its content later.
if (document.querySelector("[data-live]")) addEventListener("settled", keepLooking);
else keepLooking();
keepActing();
