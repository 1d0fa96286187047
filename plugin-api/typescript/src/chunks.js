// Many jobs in one run: their payloads, their contexts and their outcomes.

"use strict";

const { Context } = require("./context.js");
const { Mismatch, Permanent } = require("./errors.js");
const { stringify } = require("./json.js");
const { failedEnd, isError } = require("./outcomes.js");
const { validated } = require("./validate.js");

/** @typedef {import("./context.js").RunInfo & { payload: unknown }} Job */

class Chunk {
  /** By the numbers that the host has given the jobs. @type {Map<number, unknown>} */
  errors = new Map();
  /** The jobs whose payloads the work gets. @type {Job[]} */
  fitting = [];
  #ctx;

  /** @param {InstanceType<typeof Context>} ctx @param {Job[]} jobs */
  constructor(ctx, jobs) {
    this.#ctx = ctx;
    this.jobs = jobs;
  }

  /**
   * A payload that does not fit fails alone.
   * @param {InstanceType<typeof import("./work.js").Definition>} definition @param {unknown} state
   */
  async run({ run, validate }, state) {
    const payloads = [];
    for (const job of this.jobs) {
      try {
        payloads.push(validate ? await validated(validate, job.payload) : job.payload);
        this.fitting.push(job);
      } catch (error) {
        this.errors.set(job.id, error);
      }
    }
    Context.setJobs(this.#ctx, this.fitting);
    const outcomes = payloads.length ? await run(this.#ctx, payloads, state) : [];
    const rule = "give one for each, in order";
    if (!Array.isArray(outcomes)) throw new Mismatch(`the work gave no array of outcomes for its payloads; ${rule}`);
    if (outcomes.length !== this.fitting.length) {
      throw new Mismatch(`the work gave ${outcomes.length} outcomes for ${this.fitting.length} payloads; ${rule}`);
    }
    return outcomes.some((it) => typeof it?.then === "function") ? this.#settled(outcomes) : outcomes;
  }

  /** A promise that rejects fails its own job, with whatever it gives. @param {unknown[]} outcomes */
  async #settled(outcomes) {
    return (await Promise.allSettled(outcomes)).map((it, place) => {
      if (it.status === "fulfilled") return it.value;
      this.errors.set(this.fitting[place].id, it.reason);
      return undefined;
    });
  }

  /** The ends of the jobs that have succeeded. The others' outcomes join `errors`. @param {unknown[]} outcomes */
  successes(outcomes) {
    const contexts = Context.madeJobs(this.#ctx);
    const ends = [];
    for (const [place, { id }] of this.fitting.entries()) {
      if (this.errors.has(id)) continue;
      const result = outcomes[place];
      const error = errorIn(result) ?? unsendable(result);
      if (error) this.errors.set(id, error);
      else ends.push({ id, how: "done", result, effects: contexts[place] && Context.attached(contexts[place]) });
    }
    return ends;
  }

  failures() {
    return Array.from(this.errors, ([id, error]) => ({ id, ...failedEnd(error) }));
  }
}

/** Also as `Promise.allSettled` gives it. @param {any} outcome */
function errorIn(outcome) {
  if (isError(outcome)) return outcome;
  return outcome?.status === "rejected" && isError(outcome.reason) ? outcome.reason : undefined;
}

/** @param {unknown} result */
function unsendable(result) {
  try {
    stringify(result);
    return undefined;
  } catch (error) {
    return new Permanent(`the outcome cannot be sent: ${error}`);
  }
}

module.exports = { Chunk };
