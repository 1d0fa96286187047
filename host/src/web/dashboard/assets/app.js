// Shows the page that the address names, and keeps it up to date.

import { pauseButton } from "./actions.js";
import { Refusal, get } from "./api.js";
import { messageOf } from "./dialog.js";
import { byId, h, update } from "./dom.js";
import { setNow } from "./format.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { overview } from "./overview.js";
import { empty, link, notice } from "./widgets.js";
import { workflow } from "./workflow.js";
import { workflows } from "./workflows.js";

const INTERVAL = 1000;
/** @type {[RegExp, Page][]} */
const ROUTES = [
  [/^$/, overview],
  [/^jobs$/, jobs],
  [/^jobs\/([^/]+)$/, job],
  [/^workflows$/, workflows],
  [/^workflows\/([^/]+)\/(.+)$/, workflow],
];

const main = byId("page");
let [timer, turn, held] = [0, 0, false];
/** Whether the reader has typed since the address changed. If not, the filters follow the address. */
let typed = false;
/** @type {{path: string, hash: string, at: Date} | undefined} */
let shown;

/** @param {string} path @param {Values} query @returns {ReturnType<Page>} */
async function load(path, query) {
  /** @type {Status} */
  const status = await get("status");
  setNow(status.now);
  try {
    for (const [pattern, page] of ROUTES) {
      const parts = pattern.exec(path)?.slice(1).map(decodeURIComponent);
      if (!parts) continue;
      const { title, body } = await page(status, query, ...parts);
      const paused = status.paused && notice("warn", "Everything is paused: no host starts any work. ", pauseButton(true));
      return { title, body: [h("div", { key: "paused" }, paused), body] };
    }
    throw new Refusal("There is no such page.");
  } catch (error) {
    if (!(error instanceof Refusal || error instanceof URIError)) throw error;
    const back = link(path.match(/^(jobs|workflows)\b/)?.[0] ?? "", {}, "Go back");
    return { title: "Nothing to show", body: empty("Nothing to show", error.message, " ", back) };
  }
}

/** Whether an update would disturb the reader. */
function isHeld() {
  const selection = getSelection();
  return held || Boolean(selection && !selection.isCollapsed && selection.containsNode(main, true));
}

function showLiveness() {
  const state = byId("trouble").textContent ? "Offline" : isHeld() ? "Held" : "Live";
  if (byId("live").dataset.state !== state) byId("live").textContent = byId("live").dataset.state = state;
}

/** @param {boolean} asked by the reader, and not by the timer */
async function refresh(asked) {
  clearTimeout(timer);
  const [mine, began, { hash }] = [++turn, performance.now(), location];
  const [, path, query] = hash.match(/^#?\/?([^?]*)(.*)$/) ?? [];
  const moved = hash !== shown?.hash;
  const isWanted = () => asked || moved || !isHeld();
  main.ariaBusy = String(moved);
  if (isWanted() && (asked || !document.hidden)) {
    let trouble = "";
    try {
      const values = Object.fromEntries([...new URLSearchParams(query)].filter(([, value]) => value));
      const page = await load(path, values);
      if (mine === turn && isWanted()) show(path, hash, page);
    } catch (error) {
      trouble = `${messageOf(error)} Trying again.${shown ? ` What you see is from ${shown.at.toLocaleTimeString()}.` : ""}`;
    }
    if (mine !== turn) return;
    if (byId("trouble").textContent !== trouble) byId("trouble").textContent = trouble;
  }
  main.ariaBusy = "false";
  showLiveness();
  // A costly page, such as a search through a million jobs, is asked for less often.
  timer = setTimeout(() => refresh(false), Math.min(30_000, Math.max(INTERVAL, 5 * (performance.now() - began))));
}

/** @param {string} path @param {string} hash @param {{title: string, body: Child}} page */
function show(path, hash, { title, body }) {
  if (path !== shown?.path) main.replaceChildren();
  update(main, body, hash === shown?.hash);
  if (shown && hash !== shown.hash) {
    if (!typed) for (const form of main.querySelectorAll("form")) if (form.role === "search") form.reset();
    if (path !== shown.path) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  document.title = `${title} · workrole`;
  for (const tab of byId("top").querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.getAttribute("href") === `#/${path.split("/")[0]}` ? "page" : null;
  }
  shown = { path, hash, at: new Date() };
}

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("workrole-theme") ?? "";
byId("theme").addEventListener("click", () => {
  const [system, other] = matchMedia("(prefers-color-scheme: dark)").matches ? ["dark", "light"] : ["light", "dark"];
  // Choosing the system's own scheme goes back to following the system.
  root.dataset.theme = (root.dataset.theme || system) === system ? other : "";
  localStorage.setItem("workrole-theme", root.dataset.theme);
});
byId("skip").addEventListener("click", () => main.focus());
byId("live").addEventListener("click", () => {
  held = !isHeld();
  getSelection()?.removeAllRanges();
  refresh(false);
});
addEventListener("keydown", (event) => {
  const search = /** @type {HTMLInputElement | null} */ (main.querySelector("[type=search]"));
  if (event.key !== "/" || !search || document.activeElement?.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});
addEventListener("input", () => (typed = true));
addEventListener("hashchange", () => {
  typed = false;
  refresh(true);
});
addEventListener("acted", () => refresh(true));
document.addEventListener("visibilitychange", () => refresh(false));
document.addEventListener("selectionchange", showLiveness);
refresh(true);
