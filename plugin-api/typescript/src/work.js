// What is known of a work before it runs.

"use strict";

/** @import * as Api from "./api.js" */

const { renamed } = require("./job.js");
const { validated } = require("./validate.js");

const OPTIONS = {
  name: "string",
  setup: "function",
  template: "boolean",
  priority: "integer",
  concurrency: "integer",
  globalConcurrency: "integer",
  rate: "string",
  groupConcurrency: "integer",
  groupRate: "string",
  ordered: "boolean",
  timeout: "duration",
  attempts: "integer",
  backoff: "duration",
  poll: "duration",
  compensate: "string",
  schedule: "string",
  timezone: "string",
  oncePerStore: "string",
};

/** @typedef {(ctx: Api.Context, payload: any, state: any) => unknown} Body */

/** Of a manifest that it cannot read, the host says only where, so the types are told here. @param {Record<string, any>} given */
function checkTypes(given) {
  for (const [name, type] of Object.entries(OPTIONS)) {
    const value = given[name];
    if (value === undefined || value === null || type === "duration") continue;
    if (type === "integer" ? !Number.isInteger(value) : type !== typeof value) {
      throw new TypeError(`the option ${name} must be of the type ${type}`);
    }
  }
}

class Definition {
  /** @param {string} kind @param {object} given @param {Body} run @param {Body} [hasWork] */
  constructor(kind, given, run, hasWork) {
    const { name, setup, template = false, ...options } = renamed(given, Object.keys(OPTIONS));
    checkTypes(given);
    if (!name) throw new TypeError('a work needs a name, as in work({ name: "sqrt" }, run)');
    /** @type {string} */
    this.name = name;
    /** @type {((settings: unknown) => unknown) | undefined} */
    this.setup = setup;
    this.description = { name, kind, template, options };
    this.run = run;
    this.hasWork = hasWork;
  }

  /** @param {Api.Work} given @returns {Definition} */
  static of(given) {
    if (given instanceof Definition) return given;
    throw new TypeError("this is not a work; make one with work({ name }, run)");
  }
}

/** @type {typeof Api.work} */
const work = ({ validate, ...options }, /** @type {Body} */ run) =>
  new Definition(
    "queue",
    options,
    validate ? async (ctx, payload, state) => run(ctx, await validated(validate, payload), state) : run,
  );

/** @type {typeof Api.polled} */
const polled = ({ hasWork, ...options }, run) =>
  new Definition(
    "work",
    options,
    (ctx, _, state) => run(ctx, state),
    async (ctx, _, state) => Boolean(await hasWork(ctx, state)),
  );

/** @type {typeof Api.oneTime} */
const oneTime = (options, run) => new Definition("one-time", options, (ctx, _, state) => run(ctx, state));

module.exports = { Definition, oneTime, polled, work };
