// A job's options, as each road takes them. The host and the SQL functions check them.

"use strict";

/** @import { Duration, JobOptions, Target } from "./api.js" */

const { sendable } = require("./json.js");

const OPTIONS = ["priority", "delay", "at", "key", "group", "batch", "expires", "onDuplicate", "keepKey", "meta"];
const DURATIONS = new Set(["delay", "expires", "keepKey", "timeout", "backoff", "poll", "chunkWait", "deadline"]);

/** @param {Duration} duration */
const durationText = (duration) => (typeof duration === "number" ? `${Math.round(duration)}ms` : String(duration));

/**
 * Refuses unknown options. Gives the others under the host's names, without those that have no value, and with
 * durations as text.
 * @param {object} options @param {string[]} known @returns {Record<string, any>}
 */
function hostOptions(options, known) {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) throw new TypeError(`unknown option ${unknown}; use ${known.join(", ")}`);
  /** @type {Record<string, any>} */
  const converted = {};
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined || value === null) continue;
    const snakeCase = name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    converted[snakeCase] = DURATIONS.has(name) ? durationText(value) : value;
  }
  return converted;
}

/** @param {Target} target */
function nameOf(target) {
  if (typeof target === "string") return target;
  // A function has a `name` too, but not that of a queue.
  if (typeof target === "object" && typeof target?.name === "string") return target.name;
  const given = target === null ? "null" : typeof target;
  throw new TypeError(`this ${given} names no queue; give a name, a Queue, or what work() or workflow() has given`);
}

/** For HTTP and SQL. @param {JobOptions} [options] */
const jobOptions = (options) => (options === undefined ? {} : hostOptions(options, OPTIONS));

/** For the plugin protocol. @param {Target} queue @param {unknown} payload @param {JobOptions} [options] */
const asMessage = (queue, payload, options) => ({
  queue: nameOf(queue),
  payload: sendable(payload) ?? null,
  options: options && Object.keys(options).length ? { written: jobOptions(options) } : undefined,
});

module.exports = { asMessage, jobOptions, durationText, nameOf, hostOptions };
