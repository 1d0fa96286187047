// What a workflow's function can do. Each call is a request to the host's journal, which has all the rules.

"use strict";

/** @import * as Api from "./api.js" */
/** @import { Answer, Request } from "./branch.js" */

const { Branch } = require("./branch.js");
const { Permanent, StepFailed } = require("./errors.js");
const { asMessage, durationText, nameOf, hostOptions } = require("./job.js");
const { parse, sendable, stringify } = require("./json.js");
const { asOutage } = require("./outages.js");
const { describe, failedEnd } = require("./outcomes.js");
const { currentScope, inScope } = require("./runs.js");
const { Step } = require("./steps.js");
const { validated } = require("./validate.js");

/** @typedef {InstanceType<typeof Branch>} Branch */
/** @typedef {Api.WaitOptions<any> & Api.JobOptions} Options */

const PART_JOBS = 5000;
const PART_BYTES = 4 << 20;

/** @param {Api.Job} job */
const jobMessage = ({ queue, payload, ...options }) => asMessage(queue, payload, options);

/** @param {Answer} answer */
function valueOf({ is, value, error, step }) {
  if (is === "error") throw new StepFailed(error ?? "", step ?? "");
  return value ?? null;
}

/** A saved value that no longer fits parks the instance.
 * @param {Branch} branch @param {Answer} answer @param {(value: unknown) => unknown} read */
async function readOrPark(branch, answer, read) {
  const value = valueOf(answer);
  try {
    return await read(value);
  } catch (error) {
    return branch.ask({ op: "unfit", step: answer.step, error: describe(error) });
  }
}

/** Before the effect, which nothing could undo. @param {string | undefined} name @param {unknown} compensate */
function requireFunction(name, compensate) {
  if (compensate && typeof compensate !== "function") {
    throw new Permanent(`compensate of ${JSON.stringify(name)} must be a function of the result, as in (result) => ({ queue, payload })`);
  }
}

/** @param {(value: any) => Api.Job} compensate @param {unknown} value */
function compensation(compensate, value) {
  try {
    return jobMessage(compensate(value));
  } catch (cause) {
    throw new Permanent("no compensation could be made", { cause });
  }
}

/** Runs a step's code, and reports its end even if the branch has been stopped meanwhile: what succeeded is compensated.
 * @param {Branch} branch @param {InstanceType<typeof Step>} step @param {((value: any) => Api.Job) | undefined} compensate */
async function runStep(branch, step, compensate) {
  /** @type {Request} */
  let end;
  try {
    const result = await step.run(branch.replay, { get signal() { return branch.signal; } });
    const undo = compensate && compensation(compensate, await step.read(parse(stringify(result))));
    end = { op: "step_end", how: "done", result, compensate: undo };
  } catch (error) {
    const run = currentScope()?.run;
    if (run && !branch.isStopped) run.hasFailedStep = true;
    // An outage in another branch must use none of its attempts.
    if (branch.isStopped && branch.replay.outage) end = { op: "step_end", ...failedEnd(branch.replay.outage) };
    else if (branch.isStopped) end = { op: "step_end", how: "cancelled" };
    else end = { op: "step_end", ...failedEnd(error) };
  }
  if (branch.isStopped) branch.send(end);
  // Not awaited here: if the branch is stopped it never settles, and the run waits for this function to end.
  return { answer: branch.ask(end, step.isInTransaction) };
}

/** Runs the function, or that of a branch. @param {Branch} branch @param {() => unknown} code */
async function runBranch(branch, code) {
  try {
    return await inScope({ branch }, code);
  } catch (error) {
    const outage = !branch.isStopped && asOutage(error);
    if (outage) branch.halt(outage);
    throw error;
  }
}

/** @param {Branch} branch @param {Request} request @param {Api.WaitOptions<any>} options */
async function wait(branch, request, { validate, compensate, reminder, ...options }) {
  requireFunction(request.name, compensate);
  const what = request.op === "signal" ? "signal's data" : "result";
  const read = (/** @type {unknown} */ value) => (validate ? validated(validate, value, what) : value);
  let answer = await branch.ask({
    ...request,
    ...hostOptions(options, ["was", "timeout", "onTimeout", "deadline"]),
    reminder: reminder && jobMessage(reminder),
    offer: Boolean(compensate || (validate && request.op === "signal")),
  });
  while (answer.is === "offer") {
    let end;
    try {
      const value = await read(answer.value ?? null);
      end = { how: "done", compensate: compensate && compensation(compensate, value) };
    } catch (error) {
      end = { how: error instanceof Permanent ? "permanent" : "failed", error: describe(error) };
    }
    answer = await branch.ask({ op: "step_end", ...end });
  }
  return answer.is === "timeout" ? undefined : readOrPark(branch, answer, read);
}

/** @param {PromiseSettledResult<unknown>} outcome */
function resultOf(outcome) {
  if (outcome.status === "rejected") throw outcome.reason;
  return outcome.value;
}

class Flow {
  #own;

  /** @param {Branch} branch @param {string} key @param {Api.Context} context */
  constructor(branch, key, context) {
    this.#own = branch;
    this.key = key;
    this.context = context;
  }

  /** A branch may as well use the `flow` of the function around it. */
  get #branch() {
    const running = currentScope()?.branch;
    return running?.isWithin(this.#own) ? running : this.#own;
  }

  /** @param {string} name @param {(about: Api.StepAbout) => unknown} code @param {Api.StepOptions<any> & Api.Undo<any>} options */
  async step(name, code, { compensate, ...options } = {}) {
    const branch = this.#branch;
    const step = new Step(name, code, options);
    requireFunction(name, compensate);
    let answer = await branch.ask(step.request, step.isInTransaction);
    if (answer.is === "run") answer = await this.#run(branch, step, compensate);
    if (answer.ticket) await step.save({ ticket: answer.ticket, schema: answer.schema });
    return readOrPark(branch, answer, (value) => step.read(value));
  }

  /** @param {Branch} branch @param {InstanceType<typeof Step>} step @param {((value: any) => Api.Job) | undefined} compensate */
  async #run(branch, step, compensate) {
    if (branch.isStopped) return branch.ask(step.request, step.isInTransaction);
    const running = runStep(branch, step, compensate);
    branch.replay.steps.add(running);
    branch.isInStep = true;
    try {
      const { answer } = await running.finally(() => {
        branch.replay.steps.delete(running);
        branch.isInStep = false;
      });
      const ended = await answer;
      valueOf(ended);
      return ended;
    } catch (error) {
      if (step.isInTransaction) await step.abortTransaction();
      throw error;
    }
  }

  /** @param {string} name @param {Api.Duration} duration @param {Api.Renamed} options */
  async sleep(name, duration, options = {}) {
    valueOf(await this.#branch.ask({ op: "sleep", name, delay: durationText(duration), ...hostOptions(options, ["was"]) }));
  }

  /** @param {string} name @param {Date} time @param {Api.Renamed} options */
  async sleepUntil(name, time, options = {}) {
    const at = time?.getTime?.();
    if (!Number.isFinite(at)) throw new Permanent(`the sleep ${JSON.stringify(name)} needs a valid Date, and has got ${time}`);
    valueOf(await this.#branch.ask({ op: "sleep_until", name, at: Math.max(at, 0), ...hostOptions(options, ["was"]) }));
  }

  /** @param {string} name @param {Api.WaitOptions<any>} options */
  signal(name, options = {}) {
    return wait(this.#branch, { op: "signal", name }, options);
  }

  /** @param {string} name @param {Api.Target} queue @param {unknown} [payload] @param {Options} [options] */
  async call(name, queue, payload, { was, validate, compensate, timeout, onTimeout, deadline, reminder, ...options } = {}) {
    const request = { op: "call", name, job: asMessage(queue, payload, options) };
    return wait(this.#branch, request, { was, validate, compensate, timeout, onTimeout, deadline, reminder });
  }

  /** @param {string} name @param {Api.Target} workflow @param {string} key @param {unknown} [input] @param {Options & { detached?: boolean }} [options] */
  async child(name, workflow, key, input, { detached, ...options } = {}) {
    return wait(this.#branch, { op: "child", name, key, job: asMessage(workflow, input), detached }, options);
  }

  /** @param {string} name @param {Api.Target} queue @param {unknown} [payload] @param {Api.JobOptions & Api.Renamed} [options] */
  async enqueue(name, queue, payload, { was, ...options } = {}) {
    valueOf(await this.#branch.ask({ op: "enqueue", name, was, job: asMessage(queue, payload, options) }));
  }

  /** @param {string} name @param {Iterable<Api.Job>} given @param {Api.Renamed & { failFast?: boolean }} options */
  async batch(name, given, options = {}) {
    const branch = this.#branch;
    const jobs = Array.from(given, jobMessage);
    let answer = await branch.ask({ op: "batch", name, ...hostOptions(options, ["was", "failFast"]) });
    while (answer.is === "members") {
      const start = answer.value ?? 0;
      let end = start;
      for (let bytes = 0; end < jobs.length && end - start < PART_JOBS && bytes < PART_BYTES; end++) {
        bytes += Buffer.byteLength(stringify(jobs[end]));
      }
      answer = await branch.ask({ op: "members", jobs: jobs.slice(start, end), last: end >= jobs.length });
    }
    return valueOf(answer);
  }

  /** @param {string} name @param {((flow: Flow) => unknown)[]} branches @param {Api.Renamed} options */
  async all(name, branches, options = {}) {
    const { outcomes } = await this.#fork("all", name, branches, options);
    return outcomes.map(resultOf);
  }

  /** @param {string} name @param {((flow: Flow) => unknown)[]} branches @param {Api.Renamed} options */
  async first(name, branches, options = {}) {
    const { outcomes, winner } = await this.#fork("first", name, branches, options);
    return [winner, resultOf(outcomes[winner])];
  }

  /** @param {string} op @param {string} name @param {((flow: Flow) => unknown)[]} functions @param {Api.Renamed} options */
  async #fork(op, name, functions, options) {
    if (!Array.isArray(functions) || functions.some((it) => typeof it !== "function")) {
      throw new Permanent(`each branch of ${JSON.stringify(name)} must be a function, as in flow.${op}(name, [(flow) => flow.step(...)])`);
    }
    const parent = this.#branch;
    const first = valueOf(await parent.ask({ op, name, branches: functions.length, ...hostOptions(options, ["was"]) }));
    /** Of the branches that have ended. @type {PromiseSettledResult<unknown>[]} */
    const outcomes = [];
    for (const [index, code] of functions.entries()) {
      if (parent.isStopped) break;
      const branch = new Branch(parent.replay, first + index, parent);
      const end = (/** @type {PromiseSettledResult<unknown>} */ outcome) => {
        outcomes[index] = outcome;
        if (!branch.isStopped) branch.send({ op: "branch_end" });
      };
      await new Promise((resolve) => {
        branch.onRequest = () => resolve(undefined);
        runBranch(branch, () => code(new Flow(branch, this.key, this.context))).then(
          (value) => end({ status: "fulfilled", value }),
          (reason) => end({ status: "rejected", reason }),
        );
      });
      branch.onRequest = undefined;
    }
    const winner = valueOf(await parent.ask({ op: "join" }));
    for (const [index, branch] of parent.children.splice(0).entries()) {
      if (!outcomes[index]) branch.stop();
    }
    return { outcomes, winner };
  }

  /** @param {unknown} value */
  async emit(value) {
    await this.#branch.ask({ op: "emit", value: sendable(value) ?? null });
  }

  /** @param {string} name */
  async patched(name) {
    return valueOf(await this.#branch.ask({ op: "patched", name }));
  }

  /** @param {Api.Target} queue @param {string} to */
  notify(queue, to) {
    const branch = this.#branch;
    if (!branch.isStopped) branch.sendUnordered({ op: "notify", queue: nameOf(queue), to });
  }

  /** @param {unknown} [input] */
  async restart(input) {
    await this.#branch.ask({ op: "restart", input: sendable(input) ?? null });
  }
}

/**
 * Calls a workflow's function from the top, and gives its result unless the host stops it first.
 * @param {import("./branch.js").Link} link @param {InstanceType<typeof import("./runs.js").Run>} run @param {{ id: number, key: string, payload: unknown }} about
 * @param {Api.Validator<unknown> | undefined} validate @param {(flow: any, input: any) => unknown} code
 */
async function replay(link, run, { id, key, payload }, validate, code) {
  const root = new Branch({ link, id, steps: new Set() }, 0);
  run.onCancel = () => root.stop();
  const call = async () => {
    const input = validate ? await readOrPark(root, { is: "value", value: payload }, (it) => validated(validate, it, "input")) : payload;
    const flow = new Flow(root, key, /** @type {any} */ (run.ctx));
    // Only the flow knows which branch is emitting.
    flow.context.emit = (value) => flow.emit(value);
    return code(flow, input);
  };
  try {
    return await new Promise((resolve, reject) => {
      root.onStop = () => {
        if (root.replay.outage) return reject(root.replay.outage);
        run.isSuspended = true;
        resolve(undefined);
      };
      runBranch(root, call).then(resolve, reject);
    });
  } finally {
    // The host must see that the function has ended in the midst of its own step, which lacks an `await`.
    const lacksAwait = !root.isStopped && (root.isInStep || root.children.length > 0);
    root.onStop = undefined;
    root.stop();
    if (!lacksAwait) await Promise.allSettled(root.replay.steps);
  }
}

module.exports = { replay };
