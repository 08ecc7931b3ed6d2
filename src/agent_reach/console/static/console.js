// Conveniences only: every page works without this file.
"use strict";

document.documentElement.classList.add("scripted");
document.cookie = `reach-zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/console; max-age=31536000; samesite=lax`;
// Reloading the answer to a form shows its page, and does not send the form again.
history.replaceState(null, "", location.href);

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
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
