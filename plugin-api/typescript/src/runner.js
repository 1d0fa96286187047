// The plugin's end of the protocol.

"use strict";

/** @import * as Api from "./api.js" */

const { Chunk } = require("./chunks.js");
const { Context } = require("./context.js");
const { Permanent } = require("./errors.js");
const { Failures } = require("./failures.js");
const { replay } = require("./flow.js");
const { hostOptions } = require("./job.js");
const { stringify } = require("./json.js");
const { Link, truncated } = require("./link.js");
const { failedStep, failedEnd, requireSuccess, insideAround } = require("./outcomes.js");
const { Run } = require("./runs.js");
const { Stalls } = require("./stalls.js");

/** @typedef {InstanceType<typeof Context>} Context */
/** @typedef {InstanceType<typeof import("./work.js").Definition>} Definition */
/** @typedef {InstanceType<typeof Run>} Run */
/** @typedef {{ id: number, how: string, outcomes?: object[], [more: string]: unknown }} End */

const LEVEL = 3;
const LEVEL_OF_WORKFLOWS = 4;
const LEVEL_OF_CHUNKS = 5;

/** The oldest protocol in which a host can run it. @param {Definition["description"]} work */
function levelOf({ kind, options }) {
  if (options.chunk !== undefined) return LEVEL_OF_CHUNKS;
  return kind === "workflow" ? LEVEL_OF_WORKFLOWS : LEVEL;
}

class Runner {
  /** @type {Map<number, { name: string, definition: Definition, state: unknown }>} */
  #works = new Map();
  /** @type {Map<number, Run>} */
  #runs = new Map();
  #stalls = new Stalls();
  /** @type {Map<Function, Map<string, Promise<unknown>>>} */
  #states = new Map();
  #definitions;
  #arounds;
  #failures;
  #link;
  /** @type {Run["testStore"]} */
  testStore;

  /** @param {Definition[]} definitions @param {Api.ServeOptions} options @param {number} port @param {string} key */
  constructor(definitions, options, port, key) {
    const { around = [], on_failure: onFailure = [] } = hostOptions(options, ["around", "onFailure"]);
    this.#definitions = definitions;
    this.#arounds = /** @type {Api.Around[]} */ ([around].flat());
    this.#failures = new Failures([onFailure].flat());
    this.#link = new Link(port, key, (message) => this.#receive(message));
    this.socket = this.#link.socket.on("close", () => this.#stalls.stop());
  }

  /** @param {any} message */
  #receive(message) {
    if (message.run) this.#start(message.run, false);
    else if (message.has_work) this.#start(message.has_work, true);
    else if (message.cancel) this.#cancel(message.cancel.id);
    else if (message.check) void this.#run("", message.check, () => void this.#checked(message.check));
    else if (message.prepare) void this.#run("", message.prepare, () => this.#construct(message.prepare));
    else if (message.failure) void this.#failures.report(message.failure, this.#link);
    else if (message.hello) this.#sendManifest();
  }

  #sendManifest() {
    const works = this.#definitions.map((it) => it.description);
    const needs = Math.max(LEVEL, ...works.map(levelOf));
    this.#link.send({ manifest: { needs, works, on_failure: this.#failures.isWanted } });
  }

  /** @param {any} info @param {boolean} isProbe Whether only its `hasWork` is asked for. */
  #start(info, isProbe) {
    const work = this.#works.get(info.work);
    if (!work) {
      this.#link.send({ end: { id: info.id, how: "unavailable", error: "it is not constructed" } });
    } else if (isProbe) {
      void this.#run(work.name, info, (run) => run.enter(() => work.definition.hasWork?.(run.ctx, undefined, work.state)));
    } else {
      void this.#run(work.name, info, (run) => run.enter(() => this.#call(work, run, info)));
    }
  }

  /** @param {{ definition: Definition, state: unknown }} work @param {Run} run @param {any} info */
  #call({ definition, state }, run, info) {
    const call = () => {
      if (run.chunk) return run.chunk.run(definition, state);
      if (definition.description.kind !== "workflow") return definition.run(run.ctx, info.payload, state);
      return replay(this.#link, run, info, definition.validate, (flow, input) => definition.run(flow, input, state));
    };
    if (!this.#arounds.length) return call();
    const ctx = /** @type {Api.Context} */ (run.ctx);
    /** @param {number} depth @returns {Promise<unknown>} */
    const within = async (depth) => {
      if (depth < this.#arounds.length) return insideAround(this.#arounds[depth], ctx, () => within(depth + 1));
      const result = run.check(await call());
      // Each of a chunk's results is judged by itself.
      requireSuccess(ctx, run.chunk ? null : result);
      return result;
    };
    return within(0);
  }

  /** @param {number} id */
  #cancel(id) {
    const run = this.#runs.get(id);
    if (!run) return;
    this.#link.send({ cancelling: { id, stalled: Math.max(0, Math.round(this.#stalls.total() - run.stalledBefore)) } });
    // Before the run's listeners, which may block.
    this.#link.flush();
    run.enter(() => {
      Context.abort(run.ctx);
      run.onCancel?.();
    });
  }

  /** The definition, if it can take these settings. @param {{ uses: string, settings: object }} info */
  #checked({ uses, settings }) {
    const definition = this.#definitions.find((it) => it.name === uses);
    if (!definition) throw new Permanent(`this plugin has no work "${uses}"`);
    definition.checkSettings(settings);
    return definition;
  }

  /** @param {{ work: number, name: string, uses: string, settings: object }} info */
  async #construct(info) {
    const definition = this.#checked(info);
    const state = definition.setup && (await this.#state(definition.setup, info.settings));
    this.#works.set(info.work, { name: info.name, definition, state });
  }

  /** Works with the same `setup` and settings share it. @param {(settings: unknown) => unknown} setup @param {object} settings */
  #state(setup, settings) {
    const states = this.#states.get(setup) ?? new Map();
    this.#states.set(setup, states);
    const key = stringify(settings);
    if (!states.has(key)) {
      const state = Promise.resolve(setup(settings));
      states.set(key, state);
      state.catch(() => states.delete(key));
    }
    return states.get(key);
  }

  /** @param {string} work @param {import("./context.js").RunInfo} info @param {(run: Run) => unknown} body */
  async #run(work, info, body) {
    const { id } = info;
    const ctx = new Context(this.#link, work, info);
    const run = new Run(ctx, this.#stalls.total());
    run.testStore = this.testStore;
    if (info.chunk) run.chunk = new Chunk(ctx, info.chunk);
    this.#runs.set(id, run);
    /** @type {End} */
    let end;
    try {
      const result = run.check(await body(run));
      if (run.isSuspended) end = { id, how: "suspended" };
      else if (run.chunk) end = { id, how: "done", outcomes: run.chunk.successes(/** @type {unknown[]} */ (result)) };
      else end = { id, how: "done", result, effects: Context.attached(ctx) };
    } catch (error) {
      end = { id, ...failedEnd(error), step: failedStep(error) };
      if (end.how !== "later" && !Context.isCancelled(ctx)) {
        this.#failures.remember(id, error);
        for (const job of run.chunk?.fitting ?? []) this.#failures.remember(job.id, error);
      }
    }
    this.#end(run, end);
  }

  /** @param {Run} run @param {End} end */
  #end(run, end) {
    const { chunk } = run;
    run.hasEnded = true;
    this.#runs.delete(end.id);
    this.#link.sendProgress(end.id);
    if (chunk) {
      for (const job of chunk.fitting) this.#link.sendProgress(job.id);
      for (const [job, error] of chunk.errors) this.#failures.remember(job, error);
      end.outcomes = [...(end.outcomes ?? []), ...chunk.failures()];
    }
    if (Context.isCancelled(run.ctx)) this.#sendFailure(run, { id: end.id, how: "cancelled" });
    // The retry of a step that has failed waits for what the run has left, as that of a job does.
    else if (end.how === "done" || (end.how === "suspended" && !run.hasFailedStep)) this.#sendSuccess(run, end);
    else this.#sendFailure(run, end);
  }

  /** @param {Run} run @param {End} end */
  #sendSuccess(run, end) {
    try {
      this.#link.send({ end });
    } catch (error) {
      this.#failures.remember(end.id, error);
      const how = run.chunk && run.chunk.jobs.length > 1 ? "split" : "permanent";
      this.#sendFailure(run, { id: end.id, how, error: truncated(`the outcome cannot be sent: ${error}`) });
    }
  }

  /** While something that the run has started lingers, the host holds the job's retry back. @param {Run} run @param {End} end */
  #sendFailure(run, end) {
    this.#link.send({ end: { ...end, lingers: run.lingers } });
    if (run.lingers) void run.settled().then(() => this.#link.send({ settled: { id: end.id } }));
  }
}

module.exports = { Runner };
