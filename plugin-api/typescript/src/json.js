// JSON that rounds no integer, and drops nothing in silence.

"use strict";

const { randomUUID } = require("node:crypto");

// A large integer crosses `JSON` as a string that starts with this.
const MARK = `bigint-${randomUUID()}:`;
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");
const LOST = [Map, Set, Promise, Error, Date];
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

/** A valid date has become text by now. @param {unknown} value */
const isLost = (value) =>
  typeof value === "object" ? LOST.some((kind) => value instanceof kind) : typeof value === "number" && !Number.isFinite(value);

/** @param {unknown} whole @returns {string} */
function stringify(whole) {
  let hasMarks = false;
  const text = JSON.stringify(whole ?? null, function (key, value) {
    if (typeof value === "bigint") {
      hasMarks = true;
      return MARK + value;
    }
    if (isLost(value ?? this[key])) {
      const what = typeof value === "number" ? value : this[key].constructor.name;
      throw new TypeError(`this ${what} cannot be written as JSON; give a finite number, an object or an array`);
    }
    return value;
  });
  return hasMarks ? text.replace(MARKED, "$1") : text;
}

module.exports = { parse, stringify };
