// Shows the page that the address names, and keeps it up to date.

import { degraded, post } from "./api.js";
import { act, messageOf, toast } from "./dialog.js";
import { byId, update } from "./dom.js";
import { sentence } from "./format.js";
import { remember, rememberScroll } from "./places.js";
import { aimedRows, guardClicks } from "./pointer.js";
import { load } from "./routes.js";
import { offerThemes } from "./theme.js";

const INTERVAL = 1000;
const LONGEST_INTERVAL = 30_000;
/** A host that takes this long to give the status is not live. */
const SLOW = 3000;

const main = byId("page");
let timer = 0;
/** Counts the updates, so that a late answer to an earlier one is dropped. */
let turn = 0;
/** Whether the reader has stopped the updates. */
let held = false;
/** Whether the reader has typed since the address changed. If not, the filters follow the address. */
let typed = false;
/** @type {{path: string, hash: string, at: Date} | undefined} */
let shown;
/** What is wrong, in a word. */
let trouble = "";
/** How long the update before this one took. */
let lastCost = 0;

/** @param {string} word @param {string} message */
function showTrouble(word, message) {
  trouble = word;
  if (byId("trouble").textContent !== message) byId("trouble").textContent = message;
  showLiveness();
}

const staleness = () => (shown ? ` What you see is from ${shown.at.toLocaleTimeString()}.` : "");

/** @param {string} cause */
const withoutStore = (cause) => `The host cannot use its store, so no job starts or ends. ${sentence(cause)}`;

/** Whether an update would disturb the reader. */
function isHeld() {
  const selection = getSelection();
  return held || Boolean(aimedRows() || (selection && !selection.isCollapsed && selection.containsNode(main, true)));
}

function showLiveness() {
  const state = trouble || (isHeld() ? "Held" : "Live");
  const light = byId("live");
  if (light.dataset.state === state) return;
  light.dataset.state = state;
  light.textContent = state;
}

/** @param {boolean} asked by the reader, and not by the timer */
async function refresh(asked) {
  clearTimeout(timer);
  turn += 1;
  const mine = turn;
  const began = performance.now();
  const { hash } = location;
  const [, path, query] = hash.match(/^#?\/?([^?]*)(.*)$/) ?? [];
  const moved = hash !== shown?.hash;
  const isWanted = () => asked || moved || !isHeld();
  main.ariaBusy = String(moved);
  // A page that is held asks all the same, to tell of trouble.
  if (asked || !document.hidden) {
    /** @type {string | null | undefined} */
    let cause;
    let hasAnswered = false;
    /** @param {string} failure */
    const complain = async (failure) => {
      const reason = await degraded();
      if (mine !== turn || hasAnswered) return;
      showTrouble(reason ? "Degraded" : "Offline", `${reason ? withoutStore(reason) : failure}${staleness()}`);
    };
    const slow = setTimeout(() => complain("The host is slow to answer, or frozen."), SLOW);
    try {
      const values = Object.fromEntries([...new URLSearchParams(query)].filter(([, value]) => value));
      const page = await load(path, values, (status) => {
        cause = status.degraded;
        hasAnswered = true;
      });
      hasAnswered = true;
      if (mine === turn) showTrouble(cause ? "Degraded" : "", cause ? withoutStore(cause) : "");
      if (mine === turn && isWanted()) show(path, hash, page);
    } catch (error) {
      hasAnswered = false;
      await complain(`${messageOf(error)} Trying again.`);
    }
    clearTimeout(slow);
    if (mine !== turn) return;
  }
  main.ariaBusy = "false";
  showLiveness();
  // A costly page, such as a search through a million jobs, is asked for less often. One slow answer is only a stall.
  const cost = performance.now() - began;
  const pause = trouble ? INTERVAL : Math.min(LONGEST_INTERVAL, Math.max(INTERVAL, 5 * Math.min(cost, lastCost)));
  lastCost = cost;
  timer = setTimeout(() => refresh(false), pause);
}

/** @param {string} path @param {string} hash @param {{title: string, body: Child}} page */
function show(path, hash, { title, body }) {
  const scroll = history.state?.scroll ?? 0;
  if (path !== shown?.path) main.replaceChildren();
  if (hash === shown?.hash) {
    update(main, body, { gentle: true, frozen: aimedRows() });
  } else {
    remember(path);
    update(main, body, { gentle: false });
    if (!typed) for (const form of main.querySelectorAll("form")) if (form.role === "search") form.reset();
    if (shown && path !== shown.path) main.focus({ preventScroll: true });
    scrollTo(0, scroll);
  }
  document.title = `${title} · workrole`;
  for (const tab of byId("top").querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.getAttribute("href") === `#/${path.split("/")[0]}` ? "page" : null;
  }
  shown = { path, hash, at: new Date() };
}

rememberScroll(() => location.hash === shown?.hash);
guardClicks(() => toast("The page has changed under the pointer, so nothing was done. Look, and click again.", "caveat"));
addEventListener("pointermove", showLiveness);
byId("sign-out").addEventListener("click", () => act("Signing out", () => post("session/end").then(() => "Signed out.")));

offerThemes();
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
