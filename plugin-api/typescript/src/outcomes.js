// How a run has ended: what `around` sees of it, and what the host is told.

"use strict";

/** @import * as Api from "./api.js" */

const { sep } = require("node:path");
const { inspect } = require("node:util");
const { isNativeError } = require("node:util/types");
const { Fatal, Later, Mismatch, Permanent, StepFailed, Unavailable } = require("./errors.js");
const { stringify } = require("./json.js");
const { truncated } = require("./link.js");

const RESULT_BYTES = 4 << 20;
const CAUSE_DEPTH = 3;

/**
 * The fields of an `end` message. An `AggregateError` lists alternatives that have all failed, so it is permanent only if each of them is.
 * @param {unknown} error
 */
function failedEnd(error) {
  const errors = leaves(error, CAUSE_DEPTH);
  const retryable = errors.filter((it) => !(it instanceof Permanent));
  if (retryable.length && retryable.every((it) => it instanceof Later)) {
    const widest = ["work", "group"].find((hold) => retryable.some((it) => it.hold === hold));
    return { how: "later", delay: retryable.map((it) => it.delay), hold: widest };
  }
  const message = describe(error);
  if (errors.some((it) => it instanceof Fatal)) return { how: "fatal", error: message };
  if (retryable.length && retryable.every((it) => it instanceof Unavailable || it instanceof Later)) {
    return { how: "unavailable", error: message };
  }
  return { how: retryable.length ? "failed" : "permanent", error: message };
}

/** The step that an error comes from, where `workflow retry` goes on. @param {any} error @returns {string | undefined} */
function failedStep(error, depth = 10) {
  if (error instanceof StepFailed) return error.step;
  return error?.cause && depth > 0 ? failedStep(error.cause, depth - 1) : undefined;
}

/** @param {unknown} error @param {number} depth @returns {unknown[]} */
function leaves(error, depth) {
  const isGroup = error instanceof AggregateError && error.errors.length > 0 && depth > 0;
  return isGroup ? error.errors.flatMap((it) => leaves(it, depth - 1)) : [error];
}

/** @param {string} line */
const isOwnFrame = (line) => line.startsWith("    at ") && (line.includes(__dirname + sep) || line.includes("(node:async_hooks:"));

/** @param {string} stack */
const withoutOwnFrames = (stack) => stack.split("\n").filter((line) => !isOwnFrame(line)).join("\n");

/** Under Jest, Node's own errors are of another `Error`. @param {unknown} error @returns {error is Error} */
const isError = (error) => error instanceof Error || isNativeError(error);

/**
 * Not an error's own fields, in which HTTP clients keep their credentials.
 * @param {unknown} error @param {number} [depth] @returns {string}
 */
function describe(error, depth = CAUSE_DEPTH) {
  if (!isError(error)) return truncated(inspect(error, { depth: 0 }));
  const isExplained = [Permanent, Fatal, Unavailable, Mismatch].some((kind) => error instanceof kind) && error.message;
  const causes = [error.cause, ...(error instanceof AggregateError ? error.errors : [])].filter((it) => it && depth > 0);
  const own = isExplained ? error.message : withoutOwnFrames(String(error.stack ?? error.message));
  return truncated([own, ...causes.slice(0, 10).map((it) => describe(it, depth - 1))].join("\ncaused by: "));
}

/** Throws a `TypeError` for what is not JSON. @param {unknown} result */
function requireSize(result) {
  const size = Buffer.byteLength(stringify(result));
  if (size > RESULT_BYTES) {
    throw new Permanent(`the result has ${size} bytes, and the limit is 4 MiB; store it elsewhere, and give its name`);
  }
}

/**
 * Throws for a run that has returned and still fails, so that `around` does not take it for a success.
 * @param {Api.Context} ctx @param {unknown} result
 */
function requireSuccess(ctx, result) {
  ctx.signal.throwIfAborted();
  try {
    requireSize(result);
  } catch (error) {
    throw error instanceof Permanent ? error : new Permanent(`the outcome cannot be sent: ${error}`);
  }
  return result;
}

/** The work's own outcome stands, unless `around` throws.
 * @param {Api.Around} around @param {Api.Context} ctx @param {() => unknown} call */
async function insideAround(around, ctx, call) {
  /** @type {Promise<unknown> | undefined} */
  let outcome;
  const start = () => (outcome ??= (async () => call())());
  try {
    await around(ctx, () => {
      const ended = start().then(() => {});
      // One that `around` does not await must not end the process.
      ended.catch(() => {});
      return ended;
    });
  } finally {
    await outcome?.catch(() => {});
  }
  if (!outcome) throw new Error("`around` has returned before the work had run");
  return outcome;
}

module.exports = { describe, failedEnd, failedStep, isError, requireSize, requireSuccess, insideAround };
