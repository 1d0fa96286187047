// What a run knows of itself, and what it can ask of the host.

"use strict";

/** @import * as Api from "./api.js" */

const { format } = require("node:util");
const { Producer, commands } = require("./commands.js");
const { Permanent, WorkroleError } = require("./errors.js");
const { asMessage, durationText, nameOf } = require("./job.js");
const { decodeState, encodeState, parse, sendable, stringify } = require("./json.js");
const { failedEnd } = require("./outcomes.js");
const { Step, isInsideStep } = require("./steps.js");

/**
 * @typedef {object} Host
 * @property {(run: number, request: object, signal?: AbortSignal) => Promise<any>} ask
 * @property {(run: number, fraction: number, message: string) => void} report
 * @property {(line: { level: string, message: string, work: string, job?: number, chunk?: number }) => void} log
 *
 * @typedef {{ id: number, job?: number | null, attempt?: number, of?: number }
 *   & { key?: string, group?: string, batch?: string, meta?: Record<string, string>, chunk?: any[] }} RunInfo
 */

/** @param {string} key @param {unknown} value @param {number | undefined} expect */
const write = (key, value, expect) => ({ key, value: encodeState(value), expect });

class Context extends Producer {
  #host;
  #info;
  /** @type {AbortController | undefined} */
  #controller;
  /** @type {Record<string, object[]> | undefined} */
  #effects;
  /** @type {Map<string, ReturnType<typeof write>> | undefined} */
  #writes;
  /** @type {Set<string> | undefined} */
  #versionsRead;
  /** @type {string | undefined} */
  #openStep;
  /** The jobs of its chunk, and their contexts once the work has asked for them. @type {RunInfo[] | undefined} */
  #members;
  /** @type {Context[] | undefined} */
  #jobs;
  /** The run of the chunk that it is, or is a job of. @type {number | undefined} */
  #chunk;

  /** @param {Host} host @param {string} work @param {RunInfo} info */
  constructor(host, work, info) {
    super(async (command) => (await this.#ask({ commit: command.effects() }))?.[0]);
    this.#host = host;
    this.#info = info;
    if (info.chunk) this.#chunk = info.id;
    this.work = work;
    this.jobId = info.job ?? undefined;
    this.attempt = info.attempt ?? 1;
    this.isLastAttempt = this.attempt >= (info.of ?? 1);
    this.group = info.group;
    this.batch = info.batch;
    this.meta = info.meta ?? {};
  }

  /** @param {Context} ctx */
  static abort(ctx) {
    (ctx.#controller ??= new AbortController()).abort();
  }

  /** @param {Context} ctx */
  static isCancelled(ctx) {
    return ctx.#controller?.signal.aborted ?? false;
  }

  /** @param {Context} ctx @param {RunInfo[]} jobs */
  static setJobs(ctx, jobs) {
    ctx.#members = jobs;
  }

  /** @param {Context} ctx */
  static madeJobs(ctx) {
    return ctx.#jobs ?? [];
  }

  /** What is to be committed with the run's success. @param {Context} ctx */
  static attached(ctx) {
    if (ctx.#openStep !== undefined) throw new Permanent(`the work has returned in the midst of its step "${ctx.#openStep}"; is an \`await\` missing?`);
    if (!ctx.#effects && !ctx.#writes) return undefined;
    const writes = [...(ctx.#writes?.values() ?? [])];
    const fresh = writes.every(({ key, expect }) => expect === undefined || ctx.#versionsRead?.has(`${expect} ${key}`));
    return { ...ctx.#effects, writes, fresh };
  }

  /** @returns {Context[]} */
  get jobs() {
    this.#jobs ??= this.#members?.map((job) => {
      const ctx = new Context(this.#host, this.work, job);
      ctx.#controller = this.#controller ??= new AbortController();
      ctx.#chunk = this.#chunk;
      return ctx;
    });
    return this.#jobs ?? [];
  }

  get signal() {
    return (this.#controller ??= new AbortController()).signal;
  }

  get log() {
    const at = (/** @type {string} */ level) => (/** @type {unknown[]} */ ...words) =>
      this.#host.log({ level, message: format(...words), work: this.work, job: this.jobId, chunk: this.#chunk });
    return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
  }

  /** @param {number} fraction */
  progress(fraction, message = "") {
    this.#host.report(this.#info.id, fraction > 0 ? Math.min(fraction, 1) : 0, message);
  }

  /** In a workflow, `flow.emit` takes its place. @param {unknown} value */
  async emit(value) {
    await this.#ask({ emit: { value: sendable(value) ?? null } });
  }

  /** @param {Api.Target} queue @param {unknown} [payload] @param {Api.JobOptions & { timeout?: Api.Duration }} [options] */
  async call(queue, payload, { timeout = 60_000, ...options } = {}) {
    return this.#ask({ call: { job: asMessage(queue, payload, options), timeout: durationText(timeout) } });
  }

  /** @type {Api.Context["state"]} */
  async state(key) {
    const { value, version } = await this.#ask({ read: { key } });
    (this.#versionsRead ??= new Set()).add(`${version} ${key}`);
    return { value: decodeState(value), version };
  }

  /** @type {Api.Context["writeState"]} */
  async writeState(key, value, options) {
    await this.#ask({ commit: { writes: [write(key, value, options?.ifVersion)] } });
  }

  /** @param {Api.Target} queue @param {string} key */
  async cancel(queue, key) {
    return this.#ask({ cancel: { queue: nameOf(queue), key } });
  }

  /** @param {string} name @param {(about: Api.StepAbout) => unknown} code @param {Api.StepOptions<any>} options */
  async step(name, code, options = {}) {
    if (this.#isWorkflow) throw new Permanent("in a workflow, a step is flow.step");
    const step = new Step(name, code, options);
    this.#openStep ??= name;
    try {
      let answer = await this.#journal({ ...step.request, inside: isInsideStep(this) || undefined });
      if (answer.is === "run") answer = await this.#runStep(step);
      if (answer.ticket) await step.save(answer);
      return await step.read(answer.value);
    } finally {
      if (this.#openStep === name) this.#openStep = undefined;
    }
  }

  /** @param {InstanceType<typeof Step>} step */
  async #runStep(step) {
    try {
      const result = await step.run(this, { signal: this.signal }).catch(async (error) => {
        await this.#journal({ op: "step_end", ...failedEnd(error) }).catch(() => {});
        throw error;
      });
      return await this.#journal({ op: "step_end", how: "done", result });
    } catch (error) {
      if (step.isInTransaction) await step.abortTransaction();
      throw error;
    }
  }

  /** @param {object} journal */
  async #journal(journal) {
    const answer = await this.#ask({ journal }).catch((error) => {
      throw error instanceof WorkroleError ? new Permanent(error.message) : error;
    });
    if (answer.is === "stop") throw this.signal.reason ?? new DOMException("The run is cancelled", "AbortError");
    return answer;
  }

  /** @param {Parameters<typeof commands.enqueue>} given */
  enqueueOnSuccess(...given) {
    this.#attach(commands.enqueue(...given).effects());
  }

  /** @type {Api.Context["writeStateOnSuccess"]} */
  writeStateOnSuccess(key, value, options) {
    this.#requireOutcome();
    // A second write to a key replaces the first, whose version check would otherwise defeat its own.
    this.#writes ??= new Map();
    this.#writes.set(key, write(key, value, options?.ifVersion ?? this.#writes.get(key)?.expect));
  }

  /** @param {Parameters<typeof commands.closeBatch>} given */
  closeBatchOnSuccess(...given) {
    this.#attach(commands.closeBatch(...given).effects());
  }

  /** @param {Parameters<typeof commands.startWorkflow>} given */
  startWorkflowOnSuccess(...given) {
    this.#attach(commands.startWorkflow(...given).effects());
  }

  /** @param {Parameters<typeof commands.signalWorkflow>} given */
  signalWorkflowOnSuccess(...given) {
    this.#attach(commands.signalWorkflow(...given).effects());
  }

  /** @param {Api.Target} queue @param {string} key */
  cancelOnSuccess(queue, key) {
    this.#attach({ cancels: [{ queue: nameOf(queue), key }] });
  }

  /** A copy, since the caller may go on to change what it gave. @param {Record<string, object[]>} effects */
  #attach(effects) {
    this.#requireOutcome();
    this.#effects ??= {};
    for (const [kind, entries] of Object.entries(effects)) (this.#effects[kind] ??= []).push(...parse(stringify(entries)));
  }

  #requireOutcome() {
    if (this.#info.chunk) throw new TypeError("a chunk has an outcome for each job; make this call on one of ctx.jobs");
    if (this.#isWorkflow) throw new Permanent("a workflow has no one outcome to commit this with; use flow.enqueue, or a step");
  }

  get #isWorkflow() {
    return typeof this.#info.key === "string";
  }

  /** What a run asks as it cleans up is still answered. @param {object} request */
  #ask(request) {
    return this.#host.ask(this.#info.id, request, this.signal.aborted ? undefined : this.signal);
  }
}

module.exports = { Context };
