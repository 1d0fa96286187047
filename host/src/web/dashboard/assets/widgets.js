// The parts that several pages share.

import { address } from "./api.js";
import { h } from "./dom.js";
import { absolute, number, printed, relative } from "./format.js";
import { indent } from "./json.js";

const MOST_SHOWN = 100_000;

/** The colour of each state and event. The others are grey. */
const TONES = Object.entries({
  good: ["done", "compensated", "loaded"],
  busy: ["running", "started", "signalled", "starting", "retried", "listening"],
  soon: ["ready", "waiting", "open"],
  warn: ["paused", "stalled", "draining", "backing off", "retrying", "reminded", "compensating", "stopping", "no host", "silent", "held", "full"],
  bad: ["dead", "failed", "timed-out", "parked", "lost", "refused", "unreadable", "compensation-failed"],
});

/** @param {string} state */
export const tone = (state) => TONES.find(([, states]) => states.includes(state))?.[0] ?? "plain";

/** @param {string} state */
export const badge = (state) => h(`span.badge.${tone(state)}`, {}, state);

/** @param {string} path @param {Values} query @param {Child[]} label */
export const link = (path, query, ...label) => h("a", { href: address(`#/${path}`, query) }, label);

/** @param {string} label @param {() => unknown} onclick @param {Attributes} attributes */
export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", key: label, onclick, ...attributes }, label);

/** @param {Child} title @param {Child[]} actions */
export const heading = (title, ...actions) => h("div.heading", {}, h("h1", {}, title), h("div.actions", {}, actions));

/** @param {string} title @param {Child[]} body */
export const card = (title, ...body) => h("section.card", { key: title }, h("h2", {}, title), body);

/** @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) => h("div.empty", { key: "empty" }, h("strong", {}, title), h("p", {}, advice));

/** @param {string} colour @param {Child[]} body */
export const notice = (colour, ...body) => h(`p.notice.${colour}`, {}, body);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** Names and values. Those without a value are left out. @param {Record<string, Child>} values */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return h("dl", {}, given.map(([name, value]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, value))));
}

/** @param {Time | null} time */
export const moment = (time) => time && [absolute(time), " ", h("small", {}, "· ", relative(time))];

/** @param {Json} json */
export function jsonBlock(json) {
  const { text, whole } = indent(json, MOST_SHOWN);
  const cut = `Cut at ${number(MOST_SHOWN)} characters. The command line and the API give all of it.`;
  return [h("pre", { tabindex: 0 }, text), !whole && h("small", {}, cut)];
}

/** @param {string} error */
export const errorBlock = (error) => h("pre.error", { tabindex: 0 }, printed(error));

export const hidden = () => h("p.zero", {}, "Hidden: this token lacks the right ", code("payloads"), ".");

/** On a narrow screen each row becomes a block, and each cell shows its column's name.
 * @param {string[]} columns each a name, then any classes: `Ready.number`
 * @param {{key: string | number, cells: Child[], tone?: string | false}[]} rows */
export function table(columns, rows) {
  const parts = columns.map((column) => column.split("."));
  const head = parts.map(([name, ...classes]) => h(["th", ...classes].join("."), { scope: "col" }, h("span", {}, name)));
  /** @param {Child} content @param {number} index */
  const cell = (content, index) => h(["td", ...parts[index].slice(1)].join("."), { "data-label": parts[index][0] }, content);
  const body = rows.map((row) => h("tr", { key: row.key, class: row.tone }, row.cells.map(cell)));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/** @param {HTMLFormElement} form */
export const valuesOf = (form) => /** @type {Values} */ (Object.fromEntries(new FormData(form)));

/** A labelled input, or a text area if it has `rows`.
 * @param {string} label @param {Attributes} attributes @param {string[]} suggestions */
export function field(label, attributes, suggestions = []) {
  const list = suggestions.length > 0 && `${attributes.name}-suggestions`;
  const all = { autocomplete: "off", spellcheck: "false", list, ...attributes };
  return h("label", {},
    h("span", {}, label),
    attributes.rows ? h("textarea", all, String(attributes.value ?? "")) : h("input", all),
    list && h("datalist", { id: list }, suggestions.map((value) => h("option", { value }))));
}
