// How a run has ended: what `around` sees of it, and what the host is told.

"use strict";

/** @import * as Api from "./api.js" */

const { inspect } = require("node:util");
const { Context } = require("./context.js");
const { Fatal, Later, Misfit, Permanent, Unavailable } = require("./errors.js");
const { stringify } = require("./json.js");
const { storable } = require("./link.js");

/** @typedef {InstanceType<typeof Context>} Context */

const RESULT_BYTES = 4 << 20;
const CAUSE_DEPTH = 3;

/**
 * An `AggregateError` lists alternatives that have all failed, so it is permanent only if each of them is.
 * @param {unknown} error
 */
function failure(error) {
  const errors = leaves(error, CAUSE_DEPTH);
  const hopeful = errors.filter((it) => !(it instanceof Permanent));
  if (hopeful.length && hopeful.every((it) => it instanceof Later)) {
    return { how: "later", delay: hopeful.map((it) => it.delay) };
  }
  const words = storable(describe(error, CAUSE_DEPTH));
  if (errors.some((it) => it instanceof Fatal)) return { how: "fatal", error: words };
  if (hopeful.length && hopeful.every((it) => it instanceof Unavailable || it instanceof Later)) {
    return { how: "unavailable", error: words };
  }
  return { how: hopeful.length ? "failed" : "permanent", error: words };
}

/** @param {unknown} error @param {number} depth @returns {unknown[]} */
function leaves(error, depth) {
  const isGroup = error instanceof AggregateError && error.errors.length > 0 && depth > 0;
  return isGroup ? error.errors.flatMap((it) => leaves(it, depth - 1)) : [error];
}

/**
 * Not an error's own fields, in which HTTP clients keep their credentials.
 * @param {unknown} error @param {number} [depth] @returns {string}
 */
function describe(error, depth = CAUSE_DEPTH) {
  if (!(error instanceof Error)) return inspect(error, { depth: 0 });
  const isWorded = [Permanent, Fatal, Unavailable, Misfit].some((kind) => error instanceof kind) && error.message;
  const causes = [error.cause, ...(error instanceof AggregateError ? error.errors : [])].filter((it) => it && depth > 0);
  const own = isWorded ? error.message : (error.stack ?? error.message);
  return [own, ...causes.slice(0, 10).map((it) => describe(it, depth - 1))].join("\ncaused by: ");
}

/**
 * Throws for a run that has returned and still fails, so that `around` does not take it for a success.
 * @param {Context} ctx @param {unknown} result
 */
function requireSuccess(ctx, result) {
  if (Context.isCancelled(ctx)) throw ctx.signal.reason;
  let size;
  try {
    size = Buffer.byteLength(stringify(result));
  } catch (error) {
    throw new Permanent(`the outcome cannot be sent: ${error}`);
  }
  if (size > RESULT_BYTES) {
    throw new Permanent(`the result has ${size} bytes, and the limit is 4 MiB; store it elsewhere, and give its name`);
  }
  return result;
}

/** The work's own outcome stands, unless `around` throws.
 * @param {Api.Around} around @param {Context} ctx @param {(ctx: Context) => unknown} call */
async function surrounded(around, ctx, call) {
  /** @type {Promise<unknown> | undefined} */
  let outcome;
  const start = () => (outcome ??= (async () => requireSuccess(ctx, await call(ctx)))());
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

module.exports = { describe, failure, surrounded };
