// An application's way to a store: the routes of the API, over HTTP or through a child process.

"use strict";

/** @import * as Api from "./api.js" */

const { Producer, commands, path } = require("./commands.js");
const { WorkroleError } = require("./errors.js");
const { follow } = require("./following.js");
const { Http } = require("./http.js");
const { durationText, nameOf, hostOptions } = require("./job.js");
const { sendable } = require("./json.js");
const { Pipe } = require("./pipe.js");
const { currentScope } = require("./runs.js");

/**
 * @typedef {object} Transport
 * @property {(method: string, path: string, body?: Record<string, unknown>, signal?: AbortSignal) => Promise<{ status: number, body: any }>} request
 * @property {() => Promise<void>} close
 */

/** @param {Api.Target} queue @param {unknown} [payload] @param {Api.CallOptions} [options] */
function callBody(queue, payload, { timeout = 60_000, ...options } = {}) {
  return { ...options, queue: nameOf(queue), payload: sendable(payload), timeout: durationText(timeout) };
}

/** The commands of a client, over any transport. */
class Routes extends Producer {
  #transport;
  #warn;
  /** The followers' requests in flight. @type {Set<AbortController>} */
  #follows = new Set();

  /** @param {Transport} transport @param {(warning: string) => void} warn */
  constructor(transport, warn) {
    super((command) => this.#command(...command.route()));
    this.#transport = transport;
    this.#warn = warn;
  }

  /** @param {Api.Target} queue @param {unknown} [payload] @param {Api.CallOptions} [options] */
  async call(queue, payload, options) {
    return (await this.request("POST", "calls", callBody(queue, payload, options))).result;
  }

  /** @param {Api.Target} queue @param {string} key */
  async cancel(queue, key) {
    return (await this.request("POST", "jobs/cancel", { queue: nameOf(queue), key })).count > 0;
  }

  /** @param {number} id */
  async cancelJob(id) {
    await this.#command(path("jobs", id, "cancel"), {});
  }

  /** @param {number} id @param {{ fresh?: boolean }} options */
  async retryJob(id, options = {}) {
    await this.#command(path("jobs", id, "retry"), options);
  }

  /** @param {Iterable<Api.Job>} given @returns {Promise<number[]>} */
  async enqueueMany(given) {
    const jobs = Array.from(given, ({ queue, payload, ...options }) => commands.enqueue(queue, payload, options).route()[1]);
    return jobs.length ? (await this.#command("jobs/batch", { jobs })).ids : [];
  }

  /** @param {number} id */
  job(id) {
    return this.request("GET", path("jobs", id));
  }

  /** @param {Api.Target} workflow @param {string} key */
  async workflow(workflow, key) {
    return this.request("GET", path("workflows", nameOf(workflow), key));
  }

  /** @param {Api.Target} workflow @param {string} key */
  async cancelWorkflow(workflow, key) {
    await this.#command(path("workflows", nameOf(workflow), key, "cancel"), {});
  }

  /** @param {Api.Target} workflow @param {string} key */
  async retryWorkflow(workflow, key) {
    await this.#command(path("workflows", nameOf(workflow), key, "retry"), {});
  }

  /** @param {Api.Target} workflow @param {string} key @param {{ from: string, as: string }} options @returns {Promise<number>} */
  async forkWorkflow(workflow, key, options) {
    return (await this.#command(path("workflows", nameOf(workflow), key, "fork"), options)).id;
  }

  /** @param {number} id @param {Api.FollowOptions} [options] */
  follow(id, options) {
    return this.#follow(path("jobs", id), options);
  }

  /** @param {Api.Target} workflow @param {string} key @param {Api.FollowOptions} [options] */
  followWorkflow(workflow, key, options) {
    return this.#follow(path("workflows", nameOf(workflow), key), options);
  }

  /** @param {string} batch @param {Api.FollowOptions} [options] */
  followBatch(batch, options) {
    return this.#follow(path("batches", batch), options);
  }

  /** @param {string} subject @param {Api.FollowOptions} [options] */
  #follow(subject, options) {
    return follow((route, signal) => this.#page(route, signal), subject, options);
  }

  /** @param {string} route @param {AbortSignal} [signal] */
  async #page(route, signal) {
    const request = new AbortController();
    const abort = () => request.abort(signal?.reason);
    signal?.addEventListener("abort", abort);
    this.#follows.add(request);
    try {
      return await this.request("GET", route, undefined, request.signal);
    } catch (error) {
      request.signal.throwIfAborted();
      throw error;
    } finally {
      signal?.removeEventListener("abort", abort);
      this.#follows.delete(request);
    }
  }

  /** @param {string} method @param {string} route @param {object} [body] @param {AbortSignal} [signal] */
  async request(method, route, body, signal) {
    // A filter that is `undefined` by mistake must be refused, and not taken for no filter.
    /** @type {Record<string, unknown> | undefined} */
    const fields = body && { ...body };
    for (const name in fields) fields[name] ??= null;
    const { status, body: answer } = await this.#transport.request(method, route, fields, signal);
    if (status >= 300) throw new WorkroleError(answer.error.message, answer.error.code);
    return answer ?? undefined;
  }

  close() {
    // A follower may wait for days, and would keep the program from ending.
    for (const request of this.#follows) request.abort();
    return this.#transport.close();
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }

  /** @param {string} route @param {object} body */
  async #command(route, body) {
    const answer = await this.request("POST", route, body);
    if (answer?.warning) this.#warn(answer.warning);
    return answer;
  }
}

/** @param {string | undefined} store @param {Api.ClientOptions} options @returns {Transport} */
function transportTo(store, options) {
  const { token, schema, config } = hostOptions(options, ["token", "schema", "config"]);
  if (store && /^https?:\/\//i.test(store)) {
    if (schema ?? config) throw new TypeError("a host at an address has chosen its store; give neither `schema` nor `config`");
    return new Http(store, token ?? process.env.WORKROLE_TOKEN);
  }
  if (token) throw new TypeError('a token is for a host at an address; give one, as in new Client("http://127.0.0.1:8080", token)');
  if (store !== undefined && /^$|^[\w.-]+:\d+\/?$/.test(store)) {
    throw new TypeError(`${JSON.stringify(store)} names no store; give a file, a postgres:// URL, or a host like "http://host:8080"`);
  }
  const args = [];
  if (schema) args.push(`--schema=${schema}`);
  if (config) args.push(`--config=${config}`);
  // Not among the arguments, where other users could read a password. Each child gets the store that was meant now.
  const pipe = new Pipe(args, { cwd: process.cwd(), env: { ...process.env, ...(store && { WORKROLE_STORE: store }) } });
  if (store || args.length) return pipe;
  // In a work that a `TestHost` runs, the store is the test's, so that no test fills a real one.
  return { request: (...request) => (currentScope()?.run?.testStore ?? pipe).request(...request), close: () => pipe.close() };
}

class Client extends Routes {
  /** @param {string | URL} [store] @param {string | Api.ClientOptions} [options] */
  constructor(store, options = {}) {
    const transport = transportTo(store?.toString(), typeof options === "string" ? { token: options } : options);
    super(transport, (warning) => process.emitWarning(warning, "WorkroleWarning"));
  }
}

module.exports = { Client, Routes, callBody };
