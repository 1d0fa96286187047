// What is known of a work before it runs.

"use strict";

/** @import * as Api from "./api.js" */

const { Permanent } = require("./errors.js");
const { nameOf, hostOptions } = require("./job.js");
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
  chunk: "integer",
  chunkWait: "duration",
  timeout: "duration",
  attempts: "integer",
  backoff: "duration",
  poll: "duration",
  compensate: "string",
  schedule: "string",
  timezone: "string",
  oncePerStore: "string",
};

/** @typedef {(ctx: any, payload: any, state: any) => unknown} Body */

/** The host would only say where its manifest cannot be read, so the types are checked here. @param {Record<string, any>} given */
function checkTypes(given) {
  for (const [name, type] of Object.entries(OPTIONS)) {
    const value = given[name];
    if (value === undefined || value === null || type === "duration") continue;
    if (type === "integer" ? !Number.isInteger(value) : type !== typeof value) {
      throw new TypeError(`the option ${name} must be of the type ${type}`);
    }
  }
}

// oxlint-disable-next-line no-extraneous-class -- Its type says the rest.
class Queue {
  /** @param {string} name */
  constructor(name) {
    this.name = nameOf(name);
  }
}

class Definition {
  /** Of a workflow's input, or of each payload of a chunk. @type {Api.Validator<unknown> | undefined} */
  validate;

  /** @param {string} kind @param {object} given @param {Body} run @param {Body} [hasWork] */
  constructor(kind, given, run, hasWork) {
    const { name, setup, template = false, ...options } = hostOptions(given, Object.keys(OPTIONS));
    checkTypes(given);
    if (typeof run !== "function") throw new TypeError('a work needs a function, as in work({ name: "sqrt" }, (ctx, n) => Math.sqrt(n))');
    if (!name) throw new TypeError('a work needs a name, as in work({ name: "sqrt" }, run)');
    /** @type {string} */
    this.name = name;
    /** @type {((settings: unknown) => unknown) | undefined} */
    this.setup = setup;
    this.description = { name, kind, template, options };
    this.run = run;
    this.hasWork = hasWork;
  }

  /** @param {object} settings */
  checkSettings(settings) {
    if (!this.setup && Object.keys(settings).length) throw new Permanent("it takes no settings; remove them, or add a `setup`");
  }

  /** @param {unknown} given @returns {Definition} */
  static of(given) {
    if (given instanceof Definition) return given;
    throw new TypeError("this is not a work; make one with work({ name }, run)");
  }
}

/** @param {Api.WorkOptions<unknown> & { validate?: Api.Validator<unknown> }} options @param {Body} run */
function work({ validate, ...options }, run) {
  const definition = new Definition("queue", options, run);
  if (definition.description.options.chunk !== undefined) definition.validate = validate;
  else if (validate) definition.run = async (ctx, payload, state) => run(ctx, await validated(validate, payload), state);
  return definition;
}

/** @param {Api.WorkOptions<unknown> & { validate?: Api.Validator<unknown> }} options @param {Body} run */
function workflow({ validate, ...options }, run) {
  const definition = new Definition("workflow", options, run);
  definition.validate = validate;
  return definition;
}

/** @typedef {(ctx: Api.Context, state: unknown) => unknown} WithoutPayload */

/** @param {Api.WorkOptions<unknown> & { hasWork: WithoutPayload }} options @param {WithoutPayload} run */
const polled = ({ hasWork, ...options }, run) =>
  new Definition(
    "work",
    options,
    (ctx, _, state) => run(ctx, state),
    async (ctx, _, state) => Boolean(await hasWork(ctx, state)),
  );

/** @param {Api.WorkOptions<unknown>} options @param {WithoutPayload} run */
const oneTime = (options, run) => new Definition("one-time", options, (ctx, _, state) => run(ctx, state));

/** The works in a list, or those that a module exports. @param {unknown} given @returns {Definition[]} */
function definitionsOf(given) {
  if (given instanceof Definition) return [given];
  if (Array.isArray(given)) return given.flatMap((it) => (definitionsOf(it).length ? definitionsOf(it) : Definition.of(it)));
  if (typeof given !== "object" || given === null) return [];
  // What `import` makes of a CommonJS module has its exports under `default`.
  const { default: inner } = /** @type {{ default?: object }} */ (given);
  const exported = [...Object.values(given), ...Object.values(inner ?? {})];
  return [...new Set(exported.flat().filter((it) => it instanceof Definition))];
}

module.exports = { Definition, Queue, definitionsOf, oneTime, polled, work, workflow };
