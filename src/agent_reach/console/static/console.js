// Conveniences only: every page works without this file.
"use strict";

document.documentElement.classList.add("scripted");
document.cookie = `reach-zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/; max-age=31536000; samesite=lax`;
// Reloading the answer to a form shows its page, and does not send the form again.
history.replaceState(null, "", location.href);

// The form whose answer is awaited. Until that comes, no other can be sent, and it is not asked about again.
let sent = null;
addEventListener("pageshow", () => { sent = null; });
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  const question = event.submitter?.dataset.confirm ?? form.dataset.confirm;
  if (sent || (question && !confirm(question))) return event.preventDefault();
  sent = form;
  // Should the browser give up on the answer, the page must work again.
  setTimeout(() => { sent = null; }, 10000);
  const scrolled = [...document.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  sessionStorage.place = JSON.stringify({ address: location.href, top: scrollY, scrolled });
});

// The answer to a form shows the same part of the page, or else the field that is wrong.
const place = JSON.parse(sessionStorage.place ?? "null");
delete sessionStorage.place;
const wrong = document.querySelector("[aria-invalid]");
if (wrong) {
  for (let fold = wrong; (fold = fold.parentElement.closest("details")); ) fold.open = true;
  wrong.focus();
} else if (place?.address === location.href && !document.querySelector("[role=alert], .issued")) {
  scrollTo(0, place.top);
  document.querySelectorAll(".scroll").forEach((box, at) => box.scrollTo(...(place.scrolled[at] ?? [0, 0])));
}

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll("details.menu[open]")) {
    if (!menu.contains(event.target)) menu.open = false;
  }
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copied]");
  if (!button || button.disabled) return;
  const source = button.parentElement.querySelector("pre");
  getSelection().selectAllChildren(source);
  // Browsers keep the clipboard from pages that are neither on TLS nor on loopback.
  if (navigator.clipboard) await navigator.clipboard.writeText(source.textContent);
  else document.execCommand("copy");
  const label = button.textContent;
  button.textContent = button.dataset.copied;
  setTimeout(() => { if (label !== button.dataset.copied) button.textContent = label; }, 1500);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    for (const menu of document.querySelectorAll("details.menu[open]")) menu.open = false;
  } else if (event.key === "/" && !event.target.closest("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("find")?.focus();
  }
});
