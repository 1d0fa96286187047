// One line of a workflow's requests to the journal: the function itself, or a branch of `all` or `first`.

"use strict";

/** @typedef {InstanceType<typeof import("./link.js").Link>} Link */

const { Permanent } = require("./errors.js");
const { isInsideStep, requireName } = require("./steps.js");

/**
 * @typedef {{ op: string, name?: string, job?: { queue: string } } & Record<string, unknown>} Request
 * @typedef {{ is: string, value?: any, error?: string, step?: string, ticket?: string, schema?: string }} Answer
 * @typedef {{ link: Link, id: number, steps: Set<Promise<unknown>>, outage?: Error }} Replay One run, with its steps whose code runs.
 */

/** Unwinds only what must not be left hanging: a transaction, or a step's code. The run is over whatever catches it. */
class Stopped extends Error {
  constructor() {
    super("this run of the workflow has ended; let this error pass");
  }
}

class Branch {
  #number;
  /** @type {Branch | undefined} */
  #parent;
  /** The saved outcomes that come next. @type {(Answer & { op: string, name: string, queue?: string })[]} */
  #ahead = [];
  /** How many of those it has taken. */
  #replayed = 0;
  /** How to abandon each request that has no answer yet. @type {Set<() => void>} */
  #open = new Set();
  /** @type {AbortController | undefined} */
  #controller;
  /** @type {Branch[]} */
  children = [];
  isStopped = false;
  isInStep = false;
  /** Called when it has made a request or has ended. @type {(() => void) | undefined} */
  onRequest;
  /** @type {(() => void) | undefined} */
  onStop;

  /** @param {Replay} replay @param {number} number @param {Branch} [parent] */
  constructor(replay, number, parent) {
    this.replay = replay;
    this.#number = number;
    this.#parent = parent;
    parent?.children.push(this);
  }

  /** @param {Branch} outer @returns {boolean} */
  isWithin(outer) {
    return this === outer || (this.#parent?.isWithin(outer) ?? false);
  }

  /** For the code of its steps. */
  get signal() {
    this.#controller ??= new AbortController();
    if (this.isStopped) this.#controller.abort();
    return this.#controller.signal;
  }

  /**
   * If the branch is stopped, the promise never settles, so no `catch` can go on from there. Nothing then refers to
   * the promise, and the function that awaits it is collected.
   * @param {Request} request @returns {Promise<Answer>}
   */
  ask(request, mustUnwind = false) {
    if ("name" in request) requireName(request.name);
    const inside = isInsideStep(this.replay);
    const saved = this.#ahead[this.#replayed];
    const isSaved = saved && saved.op === request.op && saved.name === request.name && (!saved.queue || saved.queue === request.job?.queue);
    if (isSaved && !inside && !this.isStopped) {
      this.#replayed++;
      return Promise.resolve(saved);
    }
    return new Promise((resolve, reject) => {
      const unwind = () => (mustUnwind || inside ? reject(new Stopped()) : undefined);
      if (this.isStopped) return unwind();
      const number = this.send(request, ({ Ok: answer, Err: refusal }) => {
        if (answer?.is === "stop") return this.stop();
        this.#open.delete(abandon);
        if (refusal) return reject(new Permanent(refusal.message));
        this.#ahead = answer.ahead ?? [];
        resolve(answer);
      });
      const abandon = () => {
        this.replay.link.ignore(number);
        unwind();
      };
      this.#open.add(abandon);
    });
  }

  /** @param {Request} request @param {(answer: any) => void} [onAnswer] */
  send(request, onAnswer) {
    const number = this.sendUnordered({ ...request, replayed: this.#replayed || undefined }, onAnswer);
    this.#ahead = [];
    this.#replayed = 0;
    // A branch goes on at once after a value, so it is not yet the next one's turn.
    if (request.op !== "emit") this.onRequest?.();
    return number;
  }

  /** Sends what has no place in the branch's order. @param {Request} request @param {(answer: any) => void} [onAnswer] */
  sendUnordered(request, onAnswer) {
    const journal = { ...request, branch: this.#number || undefined, inside: isInsideStep(this.replay) || undefined };
    return this.replay.link.request(this.replay.id, { journal }, onAnswer);
  }

  /** Ends the whole run, and saves nothing of it. @param {Error} outage */
  halt(outage) {
    this.replay.outage ??= outage;
    if (this.#parent) this.#parent.halt(outage);
    else this.stop();
  }

  stop() {
    if (this.isStopped) return;
    this.isStopped = true;
    for (const abandon of this.#open) abandon();
    this.#open.clear();
    for (const child of this.children) child.stop();
    this.#controller?.abort();
    this.onRequest?.();
    this.onStop?.();
  }
}

module.exports = { Branch };
