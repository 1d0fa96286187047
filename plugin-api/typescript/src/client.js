// Enqueueing from outside a work: over HTTP, or in the application's own PostgreSQL transaction.

"use strict";

/** @import * as Api from "./api.js" */

const http = require("node:http");
const https = require("node:https");
const { text } = require("node:stream/consumers");
const { WorkroleError } = require("./errors.js");
const { asText, durationText } = require("./job.js");
const { parse, sendable, stringify } = require("./json.js");

/** @param {(string | number)[]} parts */
const path = (...parts) => parts.map(encodeURIComponent).join("/");

/** For the socket, and never less than the host reads. It holds a request for an hour at most. @param {string} timeout */
function longestWait(timeout) {
  const units = new Map([["ms", 1], ["s", 1000], ["m", 60_000]]);
  const parts = [...timeout.toLowerCase().matchAll(/(\d+(?:\.\d+)?)\s*(ms|s|m|)/g)];
  const total = parts.reduce((sum, [, number, unit]) => sum + Number(number) * (units.get(unit) ?? 3_600_000), 0);
  return Math.ceil(Math.min(total, 3_600_000));
}

/** @implements {Api.Client} */
class Client {
  #url;
  #headers;

  constructor(url = "http://127.0.0.1:8080", token = process.env.WORKROLE_TOKEN) {
    this.#url = new URL(url);
    this.#headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token.trim()}` }) };
  }

  /** @type {Api.Client["enqueue"]} */
  async enqueue(queue, payload, options) {
    const { id, created } = await this.#command("jobs", { queue, payload: sendable(payload), ...asText(options) });
    return { id, created };
  }

  /** @type {Api.Client["call"]} */
  async call(queue, payload, { timeout = 60_000, ...options } = {}) {
    const body = { queue, payload: sendable(payload), timeout: durationText(timeout), ...options };
    return (await this.request("POST", "calls", body, longestWait(body.timeout))).result;
  }

  /** @type {Api.Client["job"]} */
  job(id) {
    return this.request("GET", path("jobs", id));
  }

  /** @type {Api.Client["closeBatch"]} */
  async closeBatch(batch, then, data) {
    // oxlint-disable-next-line no-thenable -- The API's name, and never a function.
    await this.#command(path("batches", batch, "close"), { then, data });
  }

  /** @type {Api.Client["startWorkflow"]} */
  async startWorkflow(name, key, input) {
    return (await this.#command("workflows", { name, key, input })).id;
  }

  /** @type {Api.Client["signalWorkflow"]} */
  async signalWorkflow(name, key, signal, data) {
    await this.#command(path("workflows", name, key, "signal"), { signal, data });
  }

  /** @param {string} route @param {object} body */
  async #command(route, body) {
    const answer = await this.request("POST", route, body);
    if (answer.warning) process.emitWarning(answer.warning, "WorkroleWarning");
    return answer;
  }

  /**
   * Not `fetch`, which gives up on a call after five minutes, and takes a key like ".." for a step in the path.
   * @param {string} method @param {string} route @param {object} [body]
   */
  async request(method, route, body, wait = 0) {
    // A filter that is `undefined` by mistake must be refused, and not taken for no filter.
    const fields = body && Object.fromEntries(Object.entries(body).map(([name, value]) => [name, value ?? null]));
    const [url, sent] = [this.#url, fields && stringify(fields)];
    const where = `${url.pathname.replace(/\/$/, "")}/api/v1/${route}`;
    const options = { method, path: where, headers: this.#headers, signal: AbortSignal.timeout(wait + 60_000) };
    let status, data;
    try {
      /** @type {http.IncomingMessage} */
      const response = await new Promise((resolve, reject) => {
        (url.protocol === "https:" ? https : http).request(url, options, resolve).on("error", reject).end(sent);
      });
      [status, data] = [response.statusCode ?? 0, await text(response)];
    } catch (cause) {
      const isUnsent = ["ECONNREFUSED", "ENOTFOUND"].includes(/** @type {any} */ (cause).code);
      throw new WorkroleError(`no answer from ${url.host}: ${cause}`, isUnsent ? "unavailable" : "uncertain", { cause });
    }
    if (status === 204) return undefined;
    let answer;
    try {
      answer = parse(data);
      if (status < 300) return answer;
    } catch {
      // Said below.
    }
    const message = answer?.error?.message ?? `${url.host} answered ${status}, and not as workrole does`;
    throw new WorkroleError(message, answer?.error?.code ?? "uncertain");
  }
}

/** @type {typeof Api.transaction} */
const transaction = (client, { schema = "workrole" } = {}) => {
  if (typeof schema !== "string" || !/^(?!pg_)[a-z0-9_]{1,63}$/.test(schema)) {
    const rule = "use 1 to 63 lower-case letters, digits and `_`, and do not start with `pg_`";
    throw new TypeError(`${JSON.stringify(schema)} is not a schema's name; ${rule}`);
  }
  if ("totalCount" in client) throw new TypeError("a pool has no transaction; give the client of `pool.connect()`");
  /** @param {string} call @param {(string | null)[]} values */
  const run = async (call, ...values) => (await client.query(`SELECT * FROM "${schema}".${call}`, values)).rows[0];
  return {
    async enqueue(queue, payload, options) {
      const sql = "enqueue_job($1, $2::text, $3::jsonb)";
      const { id, created } = await run(sql, queue, stringify(sendable(payload)), stringify(asText(options)));
      return { id: Number(id), created };
    },
    async closeBatch(batch, then, data) {
      await run("close_batch($1, $2, $3::text)", batch, then ?? null, stringify(data));
    },
    async startWorkflow(name, key, input) {
      return Number((await run("start_workflow($1, $2, $3::text) AS id", name, key, stringify(input))).id);
    },
    async signalWorkflow(name, key, signal, data) {
      await run("signal($1, $2, $3, $4::text)", name, key, signal, stringify(data));
    },
  };
};

module.exports = { Client, transaction };
