// Numbers and times as people read them.

import { h } from "./dom.js";

/** @type {[string, number][]} */
const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000]];
const NUMBER = new Intl.NumberFormat("en");
const ROUGH = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3, maximumFractionDigits: 2, roundingPriority: "lessPrecision" });

// The store's clock, since the browser's may be wrong.
let now = 0;

/** @param {Time} time */
export function setNow(time) {
  now = Date.parse(time);
}

/** Milliseconds since then. @param {Time} time */
export const age = (time) => now - Date.parse(time);

/** @param {number} value */
export const number = (value) => NUMBER.format(value);

/** @param {number} value */
export const rough = (value) => ROUGH.format(value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
export const size = (bytes) => (bytes < 1e9 ? `${rough(bytes / 1e6)} MB` : `${rough(bytes / 1e9)} GB`);

/** A duration in its two largest units. @param {number} ms */
export function duration(ms) {
  const index = UNITS.findIndex(([, length]) => ms >= length);
  if (index < 0) return `${Math.floor(ms)}ms`;
  const [unit, length] = UNITS[index];
  const smaller = UNITS[index + 1];
  if (!smaller) return `${Number((ms / length).toFixed(ms < 10_000 ? 1 : 0))}s`;
  const rest = Math.floor((ms % length) / smaller[1]);
  return `${Math.floor(ms / length)}${unit}${rest ? ` ${rest}${smaller[0]}` : ""}`;
}

/** "5m ago" or "in 2h", with the exact time as its tooltip. @param {Time} time */
export function relative(time) {
  const seconds = Math.trunc(age(time) / 1000);
  const span = duration(Math.abs(seconds) * 1000);
  let text = "just now";
  if (seconds > 0) text = `${span} ago`;
  if (seconds < 0) text = `in ${span}`;
  return h("time", { datetime: time, title: time }, text);
}

/** In the browser's time zone. @param {Time} time */
export function absolute(time) {
  const text = new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return h("time", { datetime: time, title: time }, text);
}

/** The host writes times in UTC. @param {string} text @returns {Child} */
export const localised = (text) =>
  text.split(/(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z)/).map((part, index) => (index % 2 ? absolute(part) : part));

/** A terminal's commands: for colours and the cursor, for titles and links, short ones, and single characters. */
// oxlint-disable-next-line no-control-regex -- They are what it is for.
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[^\P{Cc}\n\t]/gu;

/** What a program has printed, without a terminal's codes. A line that it has written over stays as a line.
 * @param {string} text */
export const printed = (text) => text.replace(/\r+\n?/g, "\n").replace(TERMINAL_CODES, "");

/** A name that would be invisible as it is gets quotes. @param {string} name */
export const visible = (name) => (name.trim() === name && /[^.]/.test(name) ? name : `“${name}”`);

/** @param {string} text */
export const excerpt = (text) => (text.length > 160 ? `${text.slice(0, 160)}…` : text);

/** With a full stop, unless it has a mark of its own. @param {string} text */
export const withFullStop = (text) => (/[.?!…]$/.test(text) ? text : `${text}.`);

/** @param {string} text */
export const sentence = (text) => withFullStop(`${text[0].toUpperCase()}${text.slice(1)}`);
