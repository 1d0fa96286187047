// What a step does alike in a workflow and in a job.

"use strict";

/** @import * as Api from "./api.js" */

const { Later, Permanent } = require("./errors.js");
const { hostOptions } = require("./job.js");
const { parse, stringify } = require("./json.js");
const { requireSize } = require("./outcomes.js");
const { currentScope, inScope } = require("./runs.js");
const { fromSaved, toSaved } = require("./saved.js");
const { functionsOf, queryOf } = require("./transaction.js");
const { validated } = require("./validate.js");

/** Another run has saved the step, or this run has lost its job. */
const SAVED_ELSEWHERE = "WR001";

/** Where node-postgres, postgres.js, Drizzle and Prisma keep it. @param {any} error */
const sqlStates = (error) => [error?.code, error?.cause?.code, error?.meta?.code, error?.meta?.driverAdapterError?.cause?.originalCode];

/** Whether this is called from the code of one of the owner's steps. @param {object} owner */
const isInsideStep = (owner) => currentScope()?.step?.owner === owner;

/** @param {unknown} name */
function requireName(name) {
  if (typeof name !== "string") throw new Permanent(`a step's name must be a string, not ${typeof name}; it is the first argument`);
}

class Step {
  #code;
  #validate;
  #connection;

  /** @param {string} name @param {(about: Api.StepAbout) => unknown} code @param {object} options */
  constructor(name, code, options) {
    requireName(name);
    if (typeof code !== "function") {
      throw new Permanent(`the step ${JSON.stringify(name)} needs a function, as in step(name, () => work()); a promise would run in each replay`);
    }
    const { was, validate, transaction } = hostOptions(options, ["was", "validate", "transaction"]);
    if (transaction) queryOf(transaction);
    this.#code = code;
    this.#validate = validate;
    this.#connection = transaction;
    this.isInTransaction = Boolean(transaction);
    this.request = { op: "step", name, was, transaction: this.isInTransaction || undefined };
  }

  /** Gives the result as it is to be saved. @param {object} owner @param {Api.StepAbout} about */
  async run(owner, about) {
    /** @type {{ owner: object | undefined }} */
    const step = { owner };
    let result;
    try {
      result = await inScope({ step }, () => this.#code(about));
    } finally {
      // A callback that the code has left behind is not inside it any more.
      step.owner = undefined;
    }
    try {
      const saved = toSaved(result);
      requireSize(saved);
      // What cannot be read back would park the instance for good.
      if (this.#validate) await this.read(parse(stringify(saved)));
      return saved;
    } catch (error) {
      throw new Permanent(`the result of the step ${JSON.stringify(this.request.name)} cannot be saved: ${/** @type {Error} */ (error).message}`);
    }
  }

  /** @param {unknown} saved */
  read(saved) {
    const value = fromSaved(saved);
    return this.#validate ? validated(this.#validate, value, "result") : value;
  }

  /** Writes the step in the application's transaction. @param {{ ticket: string, schema?: string }} answer */
  async save({ ticket, schema }) {
    try {
      await functionsOf(this.#connection, schema)("save_step($1::text)", ticket);
    } catch (error) {
      throw sqlStates(error).includes(SAVED_ELSEWHERE) ? new Later(0) : error;
    }
  }

  /** After an error PostgreSQL commits nothing of a transaction, even if the application catches what is thrown at it. */
  async abortTransaction() {
    const statement = "DO $$ BEGIN RAISE 'a step has not succeeded, so its transaction must not commit'; END $$";
    await queryOf(this.#connection)(statement, []).then(undefined, () => {});
  }
}

module.exports = { Step, isInsideStep, requireName };
