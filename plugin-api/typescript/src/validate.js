// Checks a payload with a work's `validate`. No error quotes a value or a key of the payload, which may be private.

"use strict";

/** @import * as Api from "./api.js" */

const { Fatal, Later, Mismatch, Permanent, Unavailable } = require("./errors.js");

const SCHEMA_PARTS = 10_000;

/** @param {Api.Validator<unknown>} validator @param {unknown} payload */
async function validated(validator, payload, what = "payload") {
  /** @type {any} */
  let outcome;
  try {
    if (!("~standard" in validator)) return await validator(payload);
    outcome = await validator["~standard"].validate(payload);
  } catch (error) {
    if ([Permanent, Later, Fatal, Unavailable].some((kind) => error instanceof kind)) throw error;
    // oxlint-disable-next-line preserve-caught-error -- The cause would quote the payload.
    throw new Mismatch(`the ${what} does not fit: ${describeError(error, validator, payload)}`);
  }
  if (!outcome.issues) return outcome.value;
  throw new Mismatch(`the ${what} does not fit: ${describeIssue(outcome.issues[0], validator, payload)}`);
}

/** Not its message, which may quote the value. @param {any} issue @param {object} validator @param {any} payload */
function describeIssue({ path = [], expected, code, type }, validator, payload) {
  const known = wordsOf(validator);
  let place = "";
  let part = payload;
  for (const step of path) {
    const key = step?.key ?? step;
    place += `${place && "."}${Array.isArray(part) || known.has(key) ? String(key) : "*"}`;
    part = part?.[key];
  }
  const rule = expected ? `expected ${expected}` : (code ?? type ?? "refused by its schema");
  return place ? `${place}: ${rule}` : rule;
}

/** @param {any} error @param {object} validator @param {unknown} payload */
function describeError(error, validator, payload) {
  if (error?.issues?.[0]) return describeIssue(error.issues[0], validator, payload);
  // A parser quotes a piece of its input, which could not be found below.
  if (error?.name === "SyntaxError") return error.name;
  const known = wordsOf(validator);
  let message = String(error?.message ?? error);
  const quoted = [...textsOf(payload, known)].filter((text) => text.trim() && message.includes(text));
  for (const text of quoted.toSorted((a, b) => b.length - a.length)) message = blanked(message, text);
  return message;
}

/** Only where it stands by itself, so that a short value does not garble every word. @param {string} message @param {string} text */
function blanked(message, text) {
  return message.replaceAll(text, (found, at) => {
    const neighbours = message.charAt(at - 1) + message.charAt(at + text.length);
    return /[\p{L}\p{N}]/u.test(neighbours) ? found : "…";
  });
}

/** @param {unknown} value @param {Set<unknown>} known @returns {Generator<string>} */
function* textsOf(value, known) {
  if (Array.isArray(value)) {
    for (const item of value) yield* textsOf(item, known);
  } else if (value && typeof value === "object") {
    for (const [key, item] of Object.entries(value)) {
      if (!known.has(key)) yield* textsOf(key, known);
      yield* textsOf(item, known);
    }
  } else if (value !== null && typeof value !== "boolean") {
    yield String(value);
    yield JSON.stringify(String(value)).slice(1, -1);
  }
}

/** @type {WeakMap<object, Set<unknown>>} */
const WORDS = new WeakMap();

/**
 * A path does not tell a field from the key of a record. A word that the validator itself contains is no private data.
 * @param {object} validator
 */
function wordsOf(validator) {
  const found = WORDS.get(validator);
  if (found) return found;
  /** @type {Set<unknown>} */
  const words = new Set(typeof validator === "function" ? Function.prototype.toString.call(validator).match(/\w+/g) : []);
  /** @type {Set<any>} */
  const parts = new Set([validator]);
  for (const part of parts) {
    if (parts.size > SCHEMA_PARTS) break;
    // zod keeps an object's fields behind a getter.
    for (const [key, inner] of [...Object.entries(part), ["shape", part.shape]]) {
      words.add(key);
      if (typeof inner === "string") words.add(inner);
      else if (inner && typeof inner === "object") parts.add(inner);
    }
  }
  WORDS.set(validator, words);
  return words;
}

module.exports = { validated };
