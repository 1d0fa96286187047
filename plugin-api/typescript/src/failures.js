// The hooks that hear of every failure. The host tells of each, since a process that has crashed cannot.

"use strict";

/** @import * as Api from "./api.js" */

const { WorkroleError } = require("./errors.js");
const { describe } = require("./outcomes.js");

/** The host tells of a failure soon after its run, so few errors wait at once. */
const MOST_KEPT = 1000;

class Failures {
  #hooks;
  /** What each failed run has thrown. @type {Map<number, unknown>} */
  #thrown = new Map();

  /** @param {Api.OnFailure[]} hooks */
  constructor(hooks) {
    this.#hooks = hooks;
    this.isWanted = hooks.length > 0;
  }

  /** @param {number} run @param {unknown} error */
  remember(run, error) {
    if (!this.isWanted) return;
    this.#thrown.set(run, error);
    if (this.#thrown.size > MOST_KEPT) this.#thrown.delete(/** @type {number} */ (this.#thrown.keys().next().value));
  }

  /** @param {any} message @param {InstanceType<typeof import("./link.js").Link>} link */
  async report({ id, run, work, job, attempt, kind, error: message, retries, group, batch, meta }, link) {
    const error = this.#thrown.get(run) ?? new WorkroleError(message, kind);
    this.#thrown.delete(run);
    const details = { jobId: job ?? undefined, group: group ?? undefined, batch: batch ?? undefined, meta: meta ?? {} };
    for (const hook of this.#hooks) {
      try {
        await hook({ work, attempt, kind, message, error, retries, ...details });
      } catch (thrown) {
        link.log({ level: "error", message: `\`onFailure\` has failed: ${describe(thrown)}`, work });
      }
    }
    link.send({ heard: { id } });
  }
}

module.exports = { Failures };
