// The plugin's end of the protocol.

"use strict";

/** @import * as Api from "./api.js" */

const { Chunk } = require("./chunks.js");
const { Context } = require("./context.js");
const { Permanent } = require("./errors.js");
const { Failures } = require("./failures.js");
const { replay } = require("./flow.js");
const { renamed } = require("./job.js");
const { stringify } = require("./json.js");
const { Link, storable } = require("./link.js");
const { failedStep, failure, requireSuccess, surrounded } = require("./outcomes.js");
const { Run } = require("./runs.js");
const { Stalls } = require("./stalls.js");

/** @typedef {InstanceType<typeof Context>} Context */
/** @typedef {InstanceType<typeof import("./work.js").Definition>} Definition */
/** @typedef {InstanceType<typeof Run>} Run */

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
    const { around = [], on_failure: onFailure = [] } = renamed(options, ["around", "onFailure"]);
    this.#definitions = definitions;
    this.#arounds = /** @type {Api.Around[]} */ ([around].flat());
    this.#failures = new Failures([onFailure].flat());
    this.#link = new Link(port, key, (message) => this.#receive(message));
    this.socket = this.#link.socket.on("close", () => this.#stalls.stop());
  }

  /** @param {any} message */
  #receive({ run, has_work: probe, cancel, check, prepare, failure: failed, hello }) {
    const about = run ?? probe;
    const work = about && this.#works.get(about.work);
    if (work && run) {
      void this.#run(work.name, run, (it) => it.own(() => this.#call(work, it, run)));
    } else if (work) {
      void this.#run(work.name, probe, (it) => it.own(() => work.definition.hasWork?.(it.ctx, undefined, work.state)));
    } else if (about) {
      this.#link.send({ end: { id: about.id, how: "unavailable", error: "it is not constructed" } });
    } else if (cancel) {
      this.#cancel(cancel.id);
    } else if (check ?? prepare) {
      void this.#run("", check ?? prepare, () => this.#construct(check ?? prepare, Boolean(check)));
    } else if (failed) {
      void this.#failures.report(failed, this.#link);
    } else if (hello) {
      const works = this.#definitions.map((it) => it.description);
      const needs = Math.max(LEVEL, ...works.map(levelOf));
      this.#link.send({ manifest: { needs, works, on_failure: this.#failures.isWanted } });
    }
  }

  /** @param {{ definition: Definition, state: unknown }} work @param {Run} run @param {any} about */
  #call({ definition, state }, run, about) {
    const call = () => {
      if (run.chunk) return run.chunk.run(definition, state);
      if (definition.description.kind !== "workflow") return definition.run(run.ctx, about.payload, state);
      return replay(this.#link, run, about, definition.validate, (flow, input) => definition.run(flow, input, state));
    };
    if (!this.#arounds.length) return call();
    const ctx = /** @type {Api.Context} */ (run.ctx);
    /** @param {number} depth @returns {Promise<unknown>} */
    const within = async (depth) => {
      if (depth < this.#arounds.length) return surrounded(this.#arounds[depth], ctx, () => within(depth + 1));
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
    run.own(() => {
      Context.abort(run.ctx);
      run.onCancel?.();
    });
  }

  /** @param {{ work: number, name: string, uses: string, settings: object }} about @param {boolean} onlyCheck */
  async #construct({ work, name, uses, settings }, onlyCheck) {
    const definition = this.#definitions.find((it) => it.name === uses);
    if (!definition) throw new Permanent(`this plugin has no work "${uses}"`);
    definition.checkSettings(settings);
    const { setup } = definition;
    if (!onlyCheck) this.#works.set(work, { name, definition, state: setup && (await this.#state(setup, settings)) });
  }

  /** @param {(settings: unknown) => unknown} setup @param {object} settings */
  #state(setup, settings) {
    const [states, key] = [this.#states.get(setup) ?? new Map(), stringify(settings)];
    const state = states.get(key) ?? Promise.resolve(setup(settings));
    this.#states.set(setup, states.set(key, state));
    state.catch(() => states.delete(key));
    return state;
  }

  /** @param {string} work @param {import("./context.js").Run} about @param {(run: Run) => unknown} body */
  async #run(work, about, body) {
    const [{ id }, ctx] = [about, new Context(this.#link, work, about)];
    const run = new Run(ctx, this.#stalls.total());
    run.testStore = this.testStore;
    this.#runs.set(id, run);
    const chunk = (run.chunk = about.chunk && new Chunk(ctx, about.chunk));
    /** @type {{ id: number, how: string, outcomes?: object[], [more: string]: unknown }} */
    let end;
    try {
      const result = run.check(await body(run));
      if (run.isSuspended) end = { id, how: "suspended" };
      else if (chunk) end = { id, how: "done", outcomes: chunk.successes(/** @type {unknown[]} */ (result)) };
      else end = { id, how: "done", result, effects: Context.attached(ctx) };
    } catch (error) {
      end = { id, ...failure(error), step: failedStep(error) };
      if (end.how !== "later" && !Context.isCancelled(ctx)) {
        for (const it of [about, ...(chunk?.fitting ?? [])]) this.#failures.keep(it.id, error);
      }
    }
    run.hasEnded = true;
    this.#runs.delete(id);
    this.#link.sendProgress(id);
    if (chunk) {
      for (const job of chunk.fitting) this.#link.sendProgress(job.id);
      for (const [job, error] of chunk.errors) this.#failures.keep(job, error);
      end = { ...end, outcomes: [...(end.outcomes ?? []), ...chunk.failures()] };
    }
    if (Context.isCancelled(ctx)) end = { id, how: "cancelled" };
    // A step's retry waits for what is left, as a job's does.
    if (end.how === "suspended" && !run.hasFailedStep) return this.#link.send({ end });
    if (end.how === "done") {
      try {
        return this.#link.send({ end });
      } catch (error) {
        end = { id, how: chunk && chunk.jobs.length > 1 ? "split" : "permanent", error: storable(`the outcome cannot be sent: ${error}`) };
        this.#failures.keep(id, error);
      }
    }
    this.#link.send({ end: { ...end, lingers: run.lingers } });
    if (run.lingers) {
      await run.settled();
      this.#link.send({ settled: { id } });
    }
  }
}

module.exports = { Runner };
