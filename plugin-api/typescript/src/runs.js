// What belongs to a run beside its own promise: the programs and threads that it starts, and the promises that it drops.

"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { subscribe } = require("node:diagnostics_channel");

/**
 * Whose code this is. All of it is in one storage, since each storage adds to the cost of every promise.
 * @typedef {{ run?: Run, branch?: InstanceType<typeof import("./branch.js").Branch>, step?: { owner: object | undefined } }} Scope
 * @type {AsyncLocalStorage<Scope>}
 */
const current = new AsyncLocalStorage();

const currentScope = () => current.getStore();

/** @template T @param {Scope} narrower @param {() => T} body */
const inScope = (narrower, body) => current.run({ ...current.getStore(), ...narrower }, body);

/** Nothing is killed here: what a run has started may be a pool or a browser that others use by now. */
class Run {
  /** Each settles when its program or thread has ended. @type {Set<Promise<void>> | undefined} */
  #started;
  hasEnded = false;
  /** The host has stopped its workflow's function, which has no outcome. */
  isSuspended = false;
  /** @type {(() => void) | undefined} */
  onCancel;
  /** The first rejection that it has left unhandled. @type {{ error: unknown } | undefined} */
  rejection;

  /** @param {InstanceType<typeof import("./context.js").Context>} ctx @param {number} stalledBefore */
  constructor(ctx, stalledBefore) {
    this.ctx = ctx;
    this.stalledBefore = stalledBefore;
  }

  /** @template T @param {() => T} body */
  own(body) {
    return current.run({ run: this }, body);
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
  subscribe("child_process", (/** @type {any} */ { process }) => current.getStore()?.run?.add(process, ["exit", "close"]));
  subscribe("worker_threads", (/** @type {any} */ { worker }) => current.getStore()?.run?.add(worker, ["exit"]));
  // Node would end the process, with every other run in it.
  process.on("unhandledRejection", (error) => {
    const isLeftToApplication = process.listenerCount("unhandledRejection") > 1;
    if (isLeftToApplication) return;
    const run = current.getStore()?.run;
    if (!run) throw error;
    if (run.hasEnded) onRejection(run, error);
    else run.rejection ??= { error };
  });
}

module.exports = { Run, currentScope, inScope, trackRuns };
