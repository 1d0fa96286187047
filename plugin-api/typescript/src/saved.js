// A step's result as it is saved. JSON would make a string of a `Date` and a number of a `bigint`, so those are marked.

"use strict";

const { isDate } = require("node:util/types");
const { stringify } = require("./json.js");

/** A key of the user's that looks like a mark is saved with one more `$`. */
const LIKE_A_MARK = /^\$+(date|bigint)$/;

/** Throws for what is not JSON. @param {unknown} value */
function toSaved(value) {
  stringify(value);
  return marked(value);
}

/** @param {any} value @returns {unknown} */
function marked(value) {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? { $bigint: String(value) } : value;
  if (typeof value !== "object" || value === null) return value;
  if (isDate(value)) return { $date: value.toISOString() };
  const form = typeof value.toJSON === "function" ? value.toJSON("") : value;
  if (form !== value) return marked(form);
  if (Array.isArray(value)) return value.map(marked);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [LIKE_A_MARK.test(key) ? `$${key}` : key, marked(item)]));
}

/** @param {any} value @returns {unknown} */
function fromSaved(value) {
  if (typeof value !== "object" || value === null) return value ?? null;
  if (Array.isArray(value)) return value.map(fromSaved);
  if (typeof value.$date === "string") return new Date(value.$date);
  if (typeof value.$bigint === "string") return BigInt(value.$bigint);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [LIKE_A_MARK.test(key) ? key.slice(1) : key, fromSaved(item)]));
}

module.exports = { fromSaved, toSaved };
