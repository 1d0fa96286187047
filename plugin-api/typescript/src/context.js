// What a run knows of itself, and what it can ask of the host.

"use strict";

/** @import * as Api from "./api.js" */

const { format } = require("node:util");
const { asMessage, durationText } = require("./job.js");
const { parse, stringify } = require("./json.js");

/**
 * @typedef {object} Host
 * @property {(run: number, request: object, signal?: AbortSignal) => Promise<any>} ask
 * @property {(run: number, fraction: number, message: string) => void} report
 * @property {(line: { level: string, message: string, work: string, job?: number }) => void} log
 *
 * @typedef {{ id: number, job?: number | null, attempt?: number, of?: number }
 *   & { group?: string, batch?: string, meta?: Record<string, string> }} Run
 */

/** @param {string} key @param {unknown} value @param {number | undefined} expect */
const write = (key, value, expect) => ({
  key,
  value: value === undefined ? null : Buffer.from(stringify(value)).toString("base64"),
  expect,
});
/** @param {string} batch @param {string} [then] @param {unknown} [data] */
// oxlint-disable-next-line no-thenable -- The protocol's name, and never a function.
const close = (batch, then, data) => ({ batch, then: then === undefined ? null : asMessage(then, data) });
/** @param {string} name @param {string} key @param {unknown} [input] */
const start = (name, key, input) => ({ key, job: asMessage(name, input) });
/** @param {string} workflow @param {string} key @param {string} name @param {unknown} [data] */
const signal = (workflow, key, name, data) => ({ workflow, key, name, data: data ?? null });

/** @implements {Api.Context} */
class Context {
  #host;
  #run;
  /** @type {AbortController | undefined} */
  #controller;
  /** @type {Record<string, object[]> | undefined} */
  #effects;
  /** @type {Map<string, ReturnType<typeof write>> | undefined} */
  #writes;
  /** @type {Set<string> | undefined} */
  #versionsRead;

  /** @param {Host} host @param {string} work @param {Run} run */
  constructor(host, work, run) {
    this.#host = host;
    this.#run = run;
    this.work = work;
    this.jobId = run.job ?? undefined;
    this.attempt = run.attempt ?? 1;
    this.isLastAttempt = this.attempt >= (run.of ?? 1);
    this.group = run.group;
    this.batch = run.batch;
    this.meta = run.meta ?? {};
  }

  /** @param {Context} ctx */
  static cancel(ctx) {
    (ctx.#controller ??= new AbortController()).abort();
  }

  /** @param {Context} ctx */
  static isCancelled(ctx) {
    return ctx.#controller?.signal.aborted ?? false;
  }

  /** What is to be committed with the run's success. @param {Context} ctx */
  static attached(ctx) {
    if (!ctx.#effects && !ctx.#writes) return undefined;
    const writes = [...(ctx.#writes?.values() ?? [])];
    const fresh = writes.every(({ key, expect }) => expect === undefined || ctx.#versionsRead?.has(`${expect} ${key}`));
    return { ...ctx.#effects, writes, fresh };
  }

  get signal() {
    return (this.#controller ??= new AbortController()).signal;
  }

  get log() {
    const at = (/** @type {string} */ level) => (/** @type {unknown[]} */ ...words) =>
      this.#host.log({ level, message: format(...words), work: this.work, job: this.jobId });
    return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
  }

  /** @param {number} fraction */
  progress(fraction, message = "") {
    this.#host.report(this.#run.id, fraction > 0 ? Math.min(fraction, 1) : 0, message);
  }

  /** @type {Api.Context["enqueue"]} */
  async enqueue(queue, payload, options) {
    return (await this.#ask({ commit: { jobs: [asMessage(queue, payload, options)] } }))[0];
  }

  /** @type {Api.Context["call"]} */
  async call(queue, payload, { timeout = 60_000, ...options } = {}) {
    return this.#ask({ call: { job: asMessage(queue, payload, options), timeout: durationText(timeout) } });
  }

  /** @type {Api.Context["state"]} */
  async state(key) {
    const { value, version } = await this.#ask({ read: { key } });
    (this.#versionsRead ??= new Set()).add(`${version} ${key}`);
    return { value: value === null ? undefined : parse(Buffer.from(value, "base64").toString()), version };
  }

  /** @type {Api.Context["writeState"]} */
  async writeState(key, value, options) {
    await this.#ask({ commit: { writes: [write(key, value, options?.ifVersion)] } });
  }

  /** @type {Api.Context["closeBatch"]} */
  async closeBatch(batch, then, data) {
    await this.#ask({ commit: { closes: [close(batch, then, data)] } });
  }

  /** @type {Api.Context["startWorkflow"]} */
  async startWorkflow(name, key, input) {
    return (await this.#ask({ commit: { starts: [start(name, key, input)] } }))[0].id;
  }

  /** @type {Api.Context["signalWorkflow"]} */
  async signalWorkflow(workflow, key, name, data) {
    await this.#ask({ commit: { signals: [signal(workflow, key, name, data)] } });
  }

  /** @type {Api.Context["enqueueOnSuccess"]} */
  enqueueOnSuccess(queue, payload, options) {
    this.#attach("jobs", asMessage(queue, payload, options));
  }

  /** @type {Api.Context["writeStateOnSuccess"]} */
  writeStateOnSuccess(key, value, options) {
    // A second write to a key replaces the first, whose version check would otherwise defeat its own.
    this.#writes ??= new Map();
    this.#writes.set(key, write(key, value, options?.ifVersion ?? this.#writes.get(key)?.expect));
  }

  /** @type {Api.Context["closeBatchOnSuccess"]} */
  closeBatchOnSuccess(batch, then, data) {
    this.#attach("closes", close(batch, then, data));
  }

  /** @type {Api.Context["startWorkflowOnSuccess"]} */
  startWorkflowOnSuccess(name, key, input) {
    this.#attach("starts", start(name, key, input));
  }

  /** @type {Api.Context["signalWorkflowOnSuccess"]} */
  signalWorkflowOnSuccess(workflow, key, name, data) {
    this.#attach("signals", signal(workflow, key, name, data));
  }

  /** A copy, since the caller may go on to change what it gave. @param {string} kind @param {object} effect */
  #attach(kind, effect) {
    ((this.#effects ??= {})[kind] ??= []).push(parse(stringify(effect)));
  }

  /** What a run asks as it cleans up is still answered. @param {object} request */
  #ask(request) {
    return this.#host.ask(this.#run.id, request, this.signal.aborted ? undefined : this.signal);
  }
}

module.exports = { Context };
