// Chooses the page.

import { call, poll } from "./api.js";
import { fill } from "./dom.js";
import { historyPage } from "./activity/history.js";
import { overviewPage } from "./overview/overview.js";
import { follow, runPage } from "./activity/run.js";
import { wizardPage } from "./design/wizard.js";

/** @type {Record<string, () => HTMLElement>} */
const PAGES = { "#overview": overviewPage, "#design": wizardPage, "#activity": runPage, "#history": historyPage };
const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/** What follows the page's name is the page's own to read. */
const pageOf = (/** @type {string} */ url) => new URL(url).hash.replace(/\/.*/, "");

function route() {
  const hash = pageOf(location.href);
  for (const open of document.querySelectorAll("dialog")) open.close();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === hash ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.firstChild?.textContent} · Ironkeel`;
  }
  fill(main, (PAGES[hash] ?? overviewPage)());
}

if (!location.hash) {
  const [file, run] = await Promise.all([call("file"), follow()]).catch(() => []);
  const isNew = /** @type {Version | undefined} */ (file)?.base === null;
  history.replaceState(null, "", run?.active ? "#activity" : isNew ? "#design" : "#overview");
}
addEventListener("hashchange", ({ oldURL, newURL }) => {
  if (pageOf(oldURL) === pageOf(newURL)) return;
  route();
  main.focus();
});
route();
poll(main, 700, follow);
