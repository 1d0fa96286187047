// Each command once, with its form on each road: a route of the API, a function in SQL, and a request of a run.
// The host and the SQL functions check them.

"use strict";

/** @import * as Api from "./api.js" */
/** @import { Sealed } from "./sealing.js" */

const { asMessage, jobOptions, nameOf } = require("./job.js");
const { sendable, stringify } = require("./json.js");

/**
 * @typedef {object} Command
 * @property {() => [path: string, body: object]} route
 * @property {() => object | undefined} secrets What an encrypted store takes only sealed.
 * @property {(sealed?: Sealed) => [call: string, ...values: (string | null)[]]} sql
 * @property {() => Record<string, object[]>} effects
 *
 * @typedef {(command: Command) => Promise<any>} Send Gives an object with the `id` of what it has made, if anything.
 */

/** @param {(string | number)[]} parts */
const path = (...parts) => parts.map(encodeURIComponent).join("/");

/** @param {unknown} value @param {Sealed} [sealed] */
const text = (value, sealed) => sealed?.value ?? stringify(sendable(value));

const commands = {
  /** @param {Api.Target} queue @param {unknown} [payload] @param {Api.JobOptions} [options] @returns {Command} */
  enqueue: (queue, payload, options) => ({
    route: () => ["jobs", { queue: nameOf(queue), payload: sendable(payload), ...jobOptions(options) }],
    secrets: () => ({ value: sendable(payload), meta: options?.meta }),
    sql: (sealed) => [
      "enqueue_job($1::text, $2::text, $3::text::jsonb)",
      nameOf(queue),
      text(payload, sealed),
      stringify({ ...jobOptions(options), ...(sealed && { meta: sealed.meta }) }),
    ],
    effects: () => ({ jobs: [asMessage(queue, payload, options)] }),
  }),

  /* oxlint-disable no-thenable -- `then` is the host's name, and never a function. */
  /** @param {string} batch @param {Api.Target} [last] @param {unknown} [data] @returns {Command} */
  closeBatch: (batch, last, data) => ({
    route: () => [path("batches", batch, "close"), { then: last && nameOf(last), data: sendable(data) }],
    secrets: () => (last === undefined ? undefined : { value: sendable(data), then: nameOf(last) }),
    sql: (sealed) => ["close_batch($1::text, $2::text, $3::text)", batch, last === undefined ? null : nameOf(last), text(data, sealed)],
    effects: () => ({ closes: [{ batch, then: last === undefined ? null : asMessage(last, data) }] }),
  }),
  /* oxlint-enable no-thenable */

  /** @param {Api.Target} workflow @param {string} key @param {unknown} [input] @returns {Command} */
  startWorkflow: (workflow, key, input) => ({
    route: () => ["workflows", { name: nameOf(workflow), key, input: sendable(input) }],
    secrets: () => ({ value: sendable(input) }),
    sql: (sealed) => ["start_workflow($1::text, $2::text, $3::text)", nameOf(workflow), key, text(input, sealed)],
    effects: () => ({ starts: [{ key, job: asMessage(workflow, input) }] }),
  }),

  /** @param {Api.Target} workflow @param {string} key @param {string} name @param {unknown} [data] @returns {Command} */
  signalWorkflow: (workflow, key, name, data) => ({
    route: () => [path("workflows", nameOf(workflow), key, "signal"), { signal: name, data: sendable(data) }],
    secrets: () => ({ value: sendable(data) }),
    sql: (sealed) => ["signal($1::text, $2::text, $3::text, $4::text)", nameOf(workflow), key, name, text(data, sealed)],
    effects: () => ({ signals: [{ workflow: nameOf(workflow), key, name, data: sendable(data) ?? null }] }),
  }),
};

/** What a client, a transaction and a context have in common. */
class Producer {
  #send;

  /** @param {Send} send */
  constructor(send) {
    this.#send = send;
  }

  /** @param {Parameters<typeof commands.enqueue>} given @returns {Promise<Api.Enqueued>} */
  async enqueue(...given) {
    const { id, created } = await this.#send(commands.enqueue(...given));
    return { id, created };
  }

  /** @param {Parameters<typeof commands.closeBatch>} given */
  async closeBatch(...given) {
    await this.#send(commands.closeBatch(...given));
  }

  /** @param {Parameters<typeof commands.startWorkflow>} given @returns {Promise<number>} */
  async startWorkflow(...given) {
    return (await this.#send(commands.startWorkflow(...given))).id;
  }

  /** @param {Parameters<typeof commands.signalWorkflow>} given */
  async signalWorkflow(...given) {
    await this.#send(commands.signalWorkflow(...given));
  }
}

module.exports = { Producer, commands, path };
