// Runs one work in a unit test. What it asks for is recorded, and the program says what a host would make of it.

"use strict";

/** @import * as Api from "./testing-api.js" */
/** @import { Host } from "./context.js" */

const { Chunk } = require("./chunks.js");
const { Routes } = require("./client.js");
const { Context } = require("./context.js");
const { Permanent, WorkroleError } = require("./errors.js");
const { asMessage } = require("./job.js");
const { decodeState, parse, stringify } = require("./json.js");
const { Pipe } = require("./pipe.js");
const { TestHost } = require("./test-host.js");
const { Definition } = require("./work.js");

/** @param {unknown} value */
const copy = (value) => parse(stringify(value));

/** It stores nothing, so all tests share it. */
const checker = new Routes(new Pipe(["--store", ":memory:"], {}), () => {});

/** A result has the limits of a payload. @param {unknown} result */
async function requireStorable(result) {
  try {
    await checker.request("POST", "check", { effects: { jobs: [{ queue: "result", payload: result ?? null }] } });
  } catch (error) {
    const isRefusal = error instanceof WorkroleError && ["invalid", "too_large"].includes(error.code);
    throw isRefusal ? new Permanent(`a host would refuse the result: ${error.message}`) : error;
  }
}

/**
 * The payload as a run would get it. Throws for a job that no enqueue could add.
 * @param {string} queue @param {unknown} payload @param {import("./context.js").RunInfo} job
 */
async function asEnqueued(queue, payload, { group, batch, meta }) {
  await checker.request("POST", "check", { effects: { jobs: [asMessage(queue, payload, { group, batch, meta })] } });
  return copy(payload);
}

/** @implements {Host} */
class Recorder {
  /** For keys, batches and versions. Most works need none. @type {Promise<InstanceType<typeof TestHost>> | undefined} */
  #store;
  #calls;
  #isInStep = false;
  /** @type {Map<number, [string, any]>} */
  jobs = new Map();
  /** @type {Api.Outcome} */
  outcome;

  /** @param {Record<string, unknown>} state @param {Record<string, (payload: any) => unknown>} calls */
  constructor(state, calls) {
    this.#calls = calls;
    this.outcome = { result: null, state: copy(state), jobs: [], workflows: [], signals: [], closedBatches: [], progress: [] };
  }

  /** @type {Host["ask"]} */
  async ask(_, request) {
    const { read, call, cancel, journal, commit, emit } = copy(request);
    try {
      if (commit) return await this.commit(commit);
      if (read) return await this.#post("test/read-state", read);
      if (cancel) return await this.#cancel(cancel);
      if (emit) return await this.#emit(emit.value);
      if (journal) return this.#journal(journal);
      await checker.request("POST", "check", { effects: { jobs: [call.job] } });
    } catch (error) {
      // A run tells only these two apart.
      throw error instanceof WorkroleError && error.code !== "conflict" ? new WorkroleError(error.message, "failed") : error;
    }
    const { queue, payload } = call.job;
    if (Object.hasOwn(this.#calls, queue)) return copy(await this.#calls[queue](payload));
    throw new WorkroleError(`nothing answers "${queue}"; give the test a function for it in \`calls\``, "failed");
  }

  /** @param {Record<string, any[]>} effects */
  async commit(effects) {
    const { writes = [], cancels = [], jobs = [], starts = [], signals = [], closes = [] } = effects;
    const { outcome } = this;
    await checker.request("POST", "check", { effects });
    const made = [];
    for (const write of writes) {
      await this.#post("test/write-state", write);
      if (write.value === null) delete outcome.state[write.key];
      else outcome.state[write.key] = decodeState(write.value);
    }
    for (const cancel of cancels) await this.#cancel(cancel);
    for (const { queue, payload, options } of jobs) {
      const enqueued = await this.#post("jobs", { queue, payload, ...options?.written });
      if (enqueued.created || options.written.on_duplicate === "replace") this.jobs.set(enqueued.id, [queue, payload]);
      made.push(enqueued);
    }
    for (const { key, job } of starts) {
      const started = await this.#post("workflows", { name: job.queue, key, input: job.payload });
      if (started.created) outcome.workflows.push([job.queue, key, job.payload]);
      made.push(started);
    }
    // The instances that a work signals are mostly not of the test's making.
    for (const { workflow, key, name, data } of signals) outcome.signals.push([workflow, key, name, data]);
    for (const { batch } of closes) {
      await this.#post(`batches/${encodeURIComponent(batch)}/close`, {});
      outcome.closedBatches.push(batch);
    }
    return made;
  }

  /** @type {Host["report"]} */
  report(_, fraction, message) {
    this.outcome.progress.push([fraction, message]);
  }

  /** @type {Host["log"]} */
  log({ level, message }) {
    console.error(`${level}: ${message}`);
  }

  async close() {
    await this.#store?.then((store) => store.close(), () => {});
  }

  /** @param {unknown} value */
  async #emit(value) {
    // Before the check, since a work need not await one value before it emits the next.
    (this.outcome.emitted ??= []).push(value);
    await checker.request("POST", "check", { emitted: [value] });
  }

  /** @param {{ queue: string, key: string }} which */
  async #cancel({ queue, key }) {
    (this.outcome.cancels ??= []).push([queue, key]);
    return (await this.#post("jobs/cancel", { queue, key })).count > 0;
  }

  /** It is the job's first attempt with these steps, so each runs. @param {{ op: string, name: string, result?: unknown }} request */
  #journal({ op, name, result }) {
    if (op === "step" && this.#isInStep) {
      throw new WorkroleError(`the step "${name}" starts inside another, or beside it; await one step after the other`, "failed");
    }
    this.#isInStep = op === "step";
    return op === "step" ? { is: "run" } : { is: "value", value: result };
  }

  /** @param {string} route @param {object} body */
  async #post(route, body) {
    this.#store ??= TestHost.create().then(async (store) => {
      for (const [key, value] of Object.entries(this.outcome.state)) await store.writeState(key, value);
      return store;
    });
    return (await this.#store).client.request("POST", route, body);
  }
}

/**
 * @typedef {(recorder: Recorder, definition: InstanceType<typeof Definition>, job: import("./context.js").RunInfo,
 *   payload: unknown, state: unknown) => Promise<any>} RunOnce
 */

/** @type {RunOnce} */
async function runJob(recorder, definition, job, payload, state) {
  const ctx = new Context(recorder, definition.name, job);
  const result = await definition.run(ctx, await asEnqueued(definition.name, payload, job), state);
  await requireStorable(result);
  const effects = Context.attached(ctx);
  if (effects) await recorder.commit(copy(effects));
  return copy(result);
}

/** Gives each job's result or error. @type {RunOnce} */
async function runChunk(recorder, definition, job, payloads, state) {
  if (!Array.isArray(payloads) || !payloads.length) throw new TypeError(`"${definition.name}" has \`chunk\`; give it an array of one or more payloads`);
  const enqueued = await Promise.all(payloads.map((payload) => asEnqueued(definition.name, payload, job)));
  const jobs = enqueued.map((payload, place) => ({ ...job, id: place + 2, job: place + 1, payload }));
  const chunk = new Chunk(new Context(recorder, definition.name, { id: 1, attempt: job.attempt, of: job.of, chunk: jobs }), jobs);
  const results = new Map();
  for (const { id, result, effects } of chunk.successes(await chunk.run(definition, state))) {
    await requireStorable(result);
    if (effects) await recorder.commit(copy(effects));
    results.set(id, copy(result));
  }
  return jobs.map(({ id }) => (results.has(id) ? results.get(id) : chunk.errors.get(id)));
}

/** @param {unknown} work @param {unknown} [payload] @param {Api.Surroundings} [surroundings] @returns {Promise<Api.Outcome>} */
const run = async (work, payload, { settings = {}, setup, state = {}, calls = {}, ...about } = {}) => {
  const definition = Definition.of(work);
  const { description } = definition;
  if (description.kind === "workflow") throw new TypeError("a workflow needs the engine; test it with TestHost");
  await checker.request("POST", "check", { works: [description] });
  definition.checkSettings(settings);
  const recorder = new Recorder(state, calls);
  const job = { id: 1, job: 1, of: description.options.attempts ?? 10, ...about };
  try {
    const made = await (setup ?? definition.setup)?.(settings);
    const result = await (description.options.chunk === undefined ? runJob : runChunk)(recorder, definition, job, payload, made);
    return { ...recorder.outcome, result, jobs: [...recorder.jobs.values()] };
  } finally {
    await recorder.close();
  }
};

module.exports = { TestHost, run };
