// Runs one work in a unit test, with no host.

"use strict";

/** @import * as Api from "./testing-api.js" */
/** @import { Host } from "./context.js" */

const { Context } = require("./context.js");
const { WorkroleError } = require("./errors.js");
const { parse, sendable, stringify } = require("./json.js");
const { Definition } = require("./work.js");

/** @param {unknown} value */
const copy = (value) => parse(stringify(value));

/** @type {typeof Api.run} */
const run = async (work, payload, { settings = {}, setup, state = {}, calls = {}, ...about } = {}) => {
  const definition = Definition.of(work);
  /** @type {Api.Outcome} */
  const outcome = { result: null, state: copy(state), jobs: [], workflows: [], signals: [], closedBatches: [], progress: [] };
  const versions = new Map(Object.keys(state).map((key) => [key, 1]));

  /** @param {Record<string, any[]>} effects */
  const commit = ({ writes = [], jobs = [], starts = [], signals = [], closes = [] }) => {
    for (const { key, value, expect } of writes) {
      const version = versions.get(key) ?? 0;
      if ((expect ?? version) !== version) throw new WorkroleError(`the state "${key}" has the version ${version}`, "conflict");
      versions.set(key, value === null ? 0 : version + 1);
      if (value === null) delete outcome.state[key];
      else outcome.state[key] = parse(Buffer.from(value, "base64").toString());
    }
    for (const job of jobs) outcome.jobs.push([job.queue, job.payload]);
    for (const { key, job } of starts) outcome.workflows.push([job.queue, key, job.payload]);
    for (const { workflow, key, name, data } of signals) outcome.signals.push([workflow, key, name, data]);
    for (const { batch } of closes) outcome.closedBatches.push(batch);
    return [{ id: outcome.jobs.length + outcome.workflows.length, created: true }];
  };
  /** @type {Host} */
  const host = {
    async ask(_, request) {
      const { read, call, commit: effects } = copy(request);
      if (effects) return commit(effects);
      if (read) {
        const version = versions.get(read.key) ?? 0;
        return { value: version ? Buffer.from(stringify(outcome.state[read.key])).toString("base64") : null, version };
      }
      const { queue } = call.job;
      if (Object.hasOwn(calls, queue)) return copy(await calls[queue](call.job.payload));
      throw new WorkroleError(`nothing answers "${queue}"; give the test a function for it in \`calls\``, "failed");
    },
    report: (_, fraction, message) => void outcome.progress.push([fraction, message]),
    log: ({ level, message }) => console.error(`${level}: ${message}`),
  };
  const ctx = new Context(host, definition.name, { id: 1, job: 1, of: definition.description.options.attempts ?? 10, ...about });
  outcome.result = copy(await definition.run(ctx, copy(sendable(payload)), await (setup ?? definition.setup)?.(settings)));
  commit(copy(Context.attached(ctx) ?? {}));
  return outcome;
};

module.exports = { run };
