// What belongs to a run beside its own promise: the programs and threads that it starts, and the promises that it drops.

"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { subscribe } = require("node:diagnostics_channel");

/** @type {AsyncLocalStorage<Run>} */
const current = new AsyncLocalStorage();

/** Nothing is killed here: what a run has started may be a pool or a browser that others use by now. */
class Run {
  /** Each settles when its program or thread has ended. @type {Set<Promise<void>> | undefined} */
  #started;
  hasEnded = false;
  /** The first rejection that it has left unhandled. @type {{ error: unknown } | undefined} */
  rejection;

  /** @param {InstanceType<typeof import("./context.js").Context>} ctx @param {number} stalledBefore */
  constructor(ctx, stalledBefore) {
    this.ctx = ctx;
    this.stalledBefore = stalledBefore;
  }

  /** @template T @param {() => T} body */
  own(body) {
    return current.run(this, body);
  }

  /** Gives the result, unless a rejection has failed the run. @param {unknown} result */
  check(result) {
    if (this.rejection) throw this.rejection.error;
    return result;
  }

  get lingers() {
    return Boolean(this.#started?.size);
  }

  async settled() {
    while (this.#started?.size) await this.#started.values().next().value;
  }

  /** @param {import("node:events").EventEmitter} started @param {string[]} events Any of them tells of its end. */
  add(started, events) {
    const all = (this.#started ??= new Set());
    /** @type {Promise<void>} */
    const ended = new Promise((resolve) => {
      const end = () => {
        all.delete(ended);
        resolve();
      };
      for (const event of events) started.once(event, end);
    });
    all.add(ended);
  }
}

/** @param {(run: Run, error: unknown) => void} onRejection For one that comes when its run has ended. */
function trackRuns(onRejection) {
  // One that could not be started has only a `close`.
  subscribe("child_process", (/** @type {any} */ { process }) => current.getStore()?.add(process, ["exit", "close"]));
  subscribe("worker_threads", (/** @type {any} */ { worker }) => current.getStore()?.add(worker, ["exit"]));
  // Node would end the process, with every other run in it.
  process.on("unhandledRejection", (error) => {
    const isLeftToApplication = process.listenerCount("unhandledRejection") > 1;
    if (isLeftToApplication) return;
    const run = current.getStore();
    if (!run) throw error;
    if (run.hasEnded) onRejection(run, error);
    else run.rejection ??= { error };
  });
}

module.exports = { Run, trackRuns };
