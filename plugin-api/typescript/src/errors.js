"use strict";

const { durationText, hostOptions } = require("./job.js");

class Permanent extends Error {}

class StepFailed extends Permanent {
  /** @param {string} message @param {string} step */
  constructor(message, step) {
    super(message);
    this.step = step;
  }
}

class Fatal extends Error {}

class Unavailable extends Error {}

/** A payload that `validate` has refused. It is retried: in a rolling deploy, the next attempt may meet newer code. */
class Mismatch extends Error {}

class Later extends Error {
  /** @param {import("./api.js").Duration} delay @param {{ hold?: "work" | "group" }} [options] */
  constructor(delay, options = {}) {
    const { hold } = hostOptions(options, ["hold"]);
    if (hold !== undefined && hold !== "work" && hold !== "group") throw new TypeError(`hold is ${hold}; give "work" or "group"`);
    super(`put off by ${delay}`);
    this.delay = durationText(delay);
    /** @type {"work" | "group" | undefined} */
    this.hold = hold;
  }
}

class WorkroleError extends Error {
  /** @param {string} message @param {string} code @param {ErrorOptions} [options] */
  constructor(message, code, options) {
    super(message, options);
    this.code = code;
  }
}

// For stacks, and for trackers that group errors by name.
for (const kind of [Fatal, Later, Permanent, StepFailed, Unavailable, WorkroleError]) kind.prototype.name = kind.name;

module.exports = { Fatal, Later, Mismatch, Permanent, StepFailed, Unavailable, WorkroleError };
