// What belongs to a run beside its own promise: the programs and threads that it starts, and the promises that it leaves.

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
  /** Each settles when its program, thread or promise has ended. @type {Set<Promise<void>> | undefined} */
  #started;
  hasEnded = false;
  /** The host has stopped its workflow's function, which has no outcome. */
  isSuspended = false;
  hasFailedStep = false;
  /** @type {(() => void) | undefined} */
  onCancel;
  /** @type {InstanceType<typeof import("./chunks.js").Chunk> | undefined} */
  chunk;
  /** The first rejection that it has left unhandled. @type {{ error: unknown } | undefined} */
  rejection;
  /** The store of the `TestHost` that runs it. @type {InstanceType<typeof import("./pipe.js").Child> | undefined} */
  testStore;

  /** @param {InstanceType<typeof import("./context.js").Context>} ctx @param {number} stalledBefore */
  constructor(ctx, stalledBefore) {
    this.ctx = ctx;
    this.stalledBefore = stalledBefore;
  }

  /** What the body starts belongs to this run. @template T @param {() => T} body */
  enter(body) {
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
    const ended = new Promise((resolve) => {
      for (const event of events) started.once(event, resolve);
    });
    this.track(ended);
  }

  /** @param {Promise<unknown>} promise It must not reject. */
  track(promise) {
    const all = (this.#started ??= new Set());
    /** @type {Promise<void>} */
    const ended = promise.then(() => void all.delete(ended));
    all.add(ended);
  }
}

/**
 * `Promise.all` rejects while its other promises go on, and Node has no event for that. The losers of a race are not
 * tracked: they are often timers, or promises that never settle.
 */
function trackPromiseAll() {
  /** @type {(values: Iterable<unknown>) => Promise<unknown[]>} */
  const original = Promise.all;
  /** @this {PromiseConstructor} @param {Iterable<unknown>} values */
  function all(values) {
    const { run, branch, step } = current.getStore() ?? {};
    // Outside its steps a workflow has only the promises of `flow`, which never settle once it is stopped.
    if (!run || (branch && !step) || this !== Promise) return original.call(this, values);
    /** @type {Promise<unknown>[]} */
    const promises = [];
    return original.call(this, collected(values, promises)).catch((error) => {
      run.track(Promise.allSettled(promises));
      throw error;
    });
  }
  Object.defineProperty(Promise, "all", { value: all });
}

/** Each becomes a promise once, since a query builder runs anew at each `then`.
 * @param {Iterable<unknown>} values @param {Promise<unknown>[]} promises */
function* collected(values, promises) {
  for (const value of values) {
    const promise = Promise.resolve(value);
    promises.push(promise);
    yield promise;
  }
}

/** @param {(run: Run, error: unknown) => void} onRejection For one that comes when its run has ended. */
function trackRuns(onRejection) {
  // One that could not be started has only a `close`.
  subscribe("child_process", (/** @type {any} */ { process }) => current.getStore()?.run?.add(process, ["exit", "close"]));
  subscribe("worker_threads", (/** @type {any} */ { worker }) => current.getStore()?.run?.add(worker, ["exit"]));
  trackPromiseAll();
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
