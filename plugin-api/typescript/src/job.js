// A job's options, as each road takes them.

"use strict";

/** @import { Duration, JobOptions } from "./api.js" */

const { sendable } = require("./json.js");

/** @type {[RegExp, number][]} */
const UNITS = [
  [/^(ms|msec|millis)$/i, 1],
  [/^(s|secs?|seconds?)$/i, 1000],
  [/^(m|[Mm]ins?|[Mm]inutes?)$/, 60_000],
  [/^(h|hr|hours?)$/i, 3_600_000],
  [/^(d|days?)$/i, 86_400_000],
  [/^(w|weeks?)$/i, 604_800_000],
];
const PART = /\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*/gi;
const LONGEST = 100 * 366 * 86_400_000;
const OPTIONS = {
  priority: "integer",
  delay: "duration",
  at: "Date",
  key: "string",
  group: "string",
  batch: "string",
  expires: "duration",
  onDuplicate: "string",
  keepKey: "duration",
  meta: "object",
};

/** @param {Duration} duration @returns {number} */
function millis(duration) {
  let total = typeof duration === "number" ? duration : NaN;
  if (typeof duration === "string" && duration && !duration.replace(PART, "")) {
    const length = (/** @type {string} */ unit) => UNITS.find(([names]) => names.test(unit))?.[1] ?? NaN;
    total = [...duration.matchAll(PART)].reduce((sum, [, number, unit]) => sum + Number(number) * length(unit), 0);
  }
  if (total >= 0 && total <= LONGEST) return Math.round(total);
  throw new RangeError(`"${duration}" is not a duration of up to 100 years; write it like "90s", "2h 30m" or 1500`);
}

/**
 * Under the host's names, and with durations in milliseconds.
 * @param {object} options @param {Record<string, string>} types @returns {Record<string, any>}
 */
function checked(options, types) {
  const given = Object.entries(options).filter(([, value]) => value !== undefined && value !== null);
  const entries = given.map(([name, value]) => {
    if (!Object.hasOwn(types, name)) throw new TypeError(`unknown option ${name}; use ${Object.keys(types).join(", ")}`);
    const type = types[name];
    const fits = { integer: Number.isInteger(value) && (value | 0) === value, Date: value instanceof Date && value.getTime() >= 0, duration: true };
    if (!(fits[/** @type {keyof typeof fits} */ (type)] ?? type === typeof value)) {
      throw new TypeError(`the option ${name} must be of the type ${type}`);
    }
    return [name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`), type === "duration" ? millis(value) : value];
  });
  return Object.fromEntries(entries);
}

/** @param {JobOptions} options */
function jobOptions(options) {
  const given = checked(options, OPTIONS);
  if ("at" in given && "delay" in given) throw new TypeError("both `delay` and `at` say when the job is due; give one");
  if (!["keep", "replace"].includes(given.on_duplicate ?? "keep")) {
    throw new TypeError(`"${given.on_duplicate}" is not a rule for duplicates; use "keep" or "replace"`);
  }
  if (Object.values(given.meta ?? {}).some((value) => typeof value !== "string")) {
    throw new TypeError("the values of meta must be strings");
  }
  return given;
}

/** For HTTP and SQL. @param {JobOptions} options */
function asText(options = {}) {
  const given = jobOptions(options);
  for (const name of ["delay", "expires", "keep_key"]) if (name in given) given[name] += "ms";
  return given;
}

/** For the plugin protocol. @param {string} queue @param {unknown} payload @param {JobOptions} options */
function asMessage(queue, payload, options = {}) {
  const { priority = 0, delay = 0, at, key, on_duplicate: rule, ...rest } = jobOptions(options);
  if (rule === "replace") rest.replace = true;
  const more = Object.keys(rest).length ? rest : undefined;
  return { queue, payload: sendable(payload) ?? null, priority, delay, at: at?.getTime(), key, options: more };
}

module.exports = { asMessage, asText, checked, millis };
