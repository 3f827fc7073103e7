// The second half of a double click presses no button. By then the first half may have loaded
// another page, with another button under the pointer.
//
// This is no module, because it has to run before any of the page can be clicked.
"use strict";
{
  const DOUBLE_TAP_MS = 500;
  const DOUBLE_TAP_PIXELS = 30;

  // The browser counts a mouse's clicks from one page to the next, but may not count a finger's.
  function isSecondTap({ pointerType, detail, clientX: x, clientY: y }) {
    if (pointerType === "mouse" || detail === 0) return false;
    const last = JSON.parse(sessionStorage.getItem("last tap"));
    sessionStorage.setItem("last tap", JSON.stringify({ x, y, at: Date.now() }));
    const isSoon = last?.at > Date.now() - DOUBLE_TAP_MS;
    return isSoon && Math.hypot(x - last.x, y - last.y) < DOUBLE_TAP_PIXELS;
  }

  // Nor does it select a word on the next page, which would keep that page from being refreshed.
  addEventListener("mousedown", (event) => event.detail > 1 && event.preventDefault(), {
    once: true,
  });

  addEventListener("click", (event) => {
    const isRepeat = event.detail > 1 || isSecondTap(event);
    if (isRepeat && event.target.closest("button")) event.preventDefault();
  });
}
