// JSON that rounds no integer, and drops nothing in silence.

"use strict";

const { randomUUID } = require("node:crypto");
const { isDate } = require("node:util/types");

// A large integer crosses `JSON.parse` as a string that starts with this.
const MARK = `bigint-${randomUUID()}:`;
// Far past what the host takes, and far short of the end of the stack.
const DEEPEST = 500;
const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** @param {string} text @returns {any} */
function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const marked = text.replace(TOKENS, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARK}${token}"` : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

/** @param {unknown} whole @returns {string} */
const stringify = (whole) => write(whole, 0, false);

/**
 * The payload, if it would arrive as it is. It is held to more than a result, in which an `undefined` item becomes
 * `null`, so that a work may end with a `Promise.all` of steps that give nothing.
 * @template T @param {T} payload
 */
function sendable(payload) {
  write(payload, 0, true);
  return payload;
}

/** @param {any} value @param {number} depth @param {boolean} isPayload @returns {string} */
function write(value, depth, isPayload) {
  if (value === undefined || value === null) return "null";
  switch (typeof value) {
    case "string":
      return JSON.stringify(value);
    case "boolean":
    case "bigint":
      return String(value);
    case "number":
      if (!Number.isFinite(value)) throw refusal(String(value));
      // With all its digits it would arrive as a `bigint`, and as another integer.
      return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
    case "object":
      if (depth > DEEPEST) throw new TypeError("a value that contains itself, or is nested so deep, cannot be written as JSON");
      return writeObject(value, depth + 1, isPayload);
    default:
      throw refusal(typeof value);
  }
}

/** @param {any} value @param {number} depth @param {boolean} isPayload */
function writeObject(value, depth, isPayload) {
  if (typeof value.toJSON === "function") {
    if (isDate(value) && Number.isNaN(value.getTime())) throw refusal("invalid Date");
    const form = value.toJSON("");
    if (form !== value) return write(form, depth, isPayload);
  }
  let text = "";
  if (Array.isArray(value)) {
    for (const item of value) {
      if (item === undefined && isPayload) throw new TypeError("`undefined` in an array would arrive as `null`; give `null`");
      text += `${text && ","}${write(item, depth, isPayload)}`;
    }
    return `[${text}]`;
  }
  if (!isOnlyData(value)) throw refusal(value.constructor?.name || value[Symbol.toStringTag] || "object");
  for (const key of Object.keys(value)) {
    const item = value[key];
    if (item !== undefined) text += `${text && ","}${JSON.stringify(key)}:${write(item, depth, isPayload)}`;
  }
  return `{${text}}`;
}

/**
 * A plain object, or one of a class that has fields and nothing else. Methods and getters are the sign of content that
 * its keys do not show. The last prototype is not compared with ours, since Jest gives a test an `Object` of its own.
 * @param {object} value
 */
function isOnlyData(value) {
  let prototype = Object.getPrototypeOf(value);
  while (prototype && Object.getPrototypeOf(prototype)) {
    if (Reflect.ownKeys(prototype).some((key) => key !== "constructor")) return false;
    prototype = Object.getPrototypeOf(prototype);
  }
  return true;
}

/** @param {string} what */
const refusal = (what) =>
  new TypeError(`this ${what} cannot be written as JSON; give a finite number, a string, an array or a plain object`);

/** A record of the state, as the host keeps it. `undefined` deletes one. @param {unknown} value */
const encodeState = (value) => (value === undefined ? null : Buffer.from(stringify(value)).toString("base64"));

/** @param {string | null | undefined} stored */
const decodeState = (stored) => (stored ? parse(Buffer.from(stored, "base64").toString()) : undefined);

module.exports = { decodeState, encodeState, parse, sendable, stringify };
