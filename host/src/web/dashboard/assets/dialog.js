// Questions and outcomes. Both live outside the page, where no update can touch them, and end when the reader leaves it.

import { byId, h } from "./dom.js";
import { localised, withFullStop } from "./format.js";
import { button, valuesOf } from "./widgets.js";

/** An action that takes longer than this says that it is under way. */
const SLOW = 250;

let toastTimer = 0;
/** The page on which the toast was shown. */
let toastPage = "";
/** What is under way, in words. @type {Set<string>} */
const pending = new Set();

const page = () => location.hash.split("?")[0];
const dismiss = () => byId("toast").replaceChildren();

addEventListener("hashchange", () => {
  document.querySelector("dialog")?.close();
  if (toastPage !== page()) dismiss();
});

/** Only a success goes away by itself. @param {Child} message @param {"done" | "caveat" | "failed" | "working"} kind */
export function toast(message, kind) {
  const close = button("×", dismiss, { class: "quiet", "aria-label": "Dismiss" });
  byId("toast").replaceChildren(h(`p.${kind}`, {}, h("span", {}, message), close));
  toastPage = page();
  clearTimeout(toastTimer);
  if (kind === "done") toastTimer = setTimeout(dismiss, 10_000);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** What was done, unless the host has warned. @param {{warning?: string | null}} answer @param {Child} done */
export const outcome = ({ warning }, done) => (warning ? h("span.caveat", {}, done, " But ", localised(withFullStop(warning))) : [done]);

/** @typedef {(message: string, kind: "working" | "failed") => void} Report */

/** @type {Report} */
const inToast = (message, kind) => toast(localised(message), kind);

/** Makes a change, tells how it goes, and has the page show it. Gives whether it was made.
 * @param {string} doing as in "Cancelling job 7" @param {() => Promise<Child>} change @param {Report} report */
export async function act(doing, change, report = inToast) {
  if (pending.has(doing)) return false;
  pending.add(doing);
  const slow = setTimeout(() => report(`${doing}…`, "working"), SLOW);
  try {
    const message = await change();
    toast(message, message instanceof Element && message.matches(".caveat") ? "caveat" : "done");
    return true;
  } catch (error) {
    report(messageOf(error), "failed");
    return false;
  } finally {
    clearTimeout(slow);
    pending.delete(doing);
    dispatchEvent(new Event("acted"));
  }
}

/** A submit handler that keeps what was typed if sending fails.
 * @param {string} doing @param {(values: Values) => Promise<Child>} send
 * @param {(form: HTMLFormElement) => void} onSuccess @param {Report} [report] */
export const submitter = (doing, send, onSuccess, report) => async (/** @type {SubmitEvent} */ event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.currentTarget);
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  if (await act(doing, () => send(valuesOf(form)), report)) onSuccess(form);
  form.ariaBusy = null;
};

/** Opens a form over the page. Without fields it is a confirmation, and Enter declines it.
 * @param {{title: string, body: Child, verb: string, doing: string, danger?: boolean}} question
 * @param {(values: Values) => Promise<Child>} send */
export function ask({ title, body, verb, doing, danger }, send) {
  document.querySelector("dialog")?.remove();
  const dialog = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-label": title, onclose: () => dialog.remove() }));
  const problem = h("p.notice.bad", { role: "alert" });
  const progress = h("small.working", { role: "status" });
  const onsubmit = submitter(doing, send, () => dialog.close(), (message, kind) => {
    if (!dialog.open) return inToast(message, kind);
    progress.textContent = kind === "working" ? message : "";
    if (kind === "failed") problem.replaceChildren(h("span", {}, localised(message)));
  });
  const buttons = [button("Back", () => dialog.close()), h(danger ? "button.danger" : "button.primary", {}, verb)];
  dialog.append(h("form", { onsubmit }, h("h2", {}, title), body, problem, h("div.actions", {}, progress, buttons)));
  document.body.append(dialog);
  dialog.showModal();
  if (document.activeElement instanceof HTMLTextAreaElement) document.activeElement.select();
}
