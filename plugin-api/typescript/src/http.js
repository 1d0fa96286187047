// Requests to a host that listens.

"use strict";

const { text } = require("node:stream/consumers");
const { WorkroleError } = require("./errors.js");
const { parse, stringify } = require("./json.js");

/** For the socket, and never less than the host reads. It holds a request for an hour at most. @param {unknown} wait */
function longestWait(wait) {
  const units = new Map([["ms", 1], ["s", 1000], ["m", 60_000]]);
  let total = 0;
  for (const [, number, unit] of String(wait ?? "").toLowerCase().matchAll(/(\d+(?:\.\d+)?)\s*(ms|s|m|)/g)) {
    total += Number(number) * (units.get(unit) ?? 3_600_000);
  }
  return Math.ceil(Math.min(total, 3_600_000));
}

class Http {
  #url;
  #headers;

  /** @param {string} url @param {string | undefined} token */
  constructor(url, token) {
    this.#url = new URL(url);
    this.#headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token.trim()}` }) };
  }

  /**
   * Not `fetch`, which gives up on a call after five minutes, and takes a key like ".." for a step in the path.
   * @param {string} method @param {string} route @param {Record<string, unknown>} [body] @param {AbortSignal} [given]
   */
  async request(method, route, body, given) {
    const url = this.#url;
    const sent = body && stringify(body);
    const path = `${url.pathname.replace(/\/$/, "")}/api/v1/${route}`;
    const timeout = longestWait(body?.timeout ?? body?.wait) + 60_000;
    const signal = given ?? AbortSignal.timeout(timeout);
    // Loaded here, since most programs never need either.
    const { request } = url.protocol === "https:" ? require("node:https") : require("node:http");
    let status, data;
    try {
      /** @type {import("node:http").IncomingMessage} */
      const response = await new Promise((resolve, reject) => {
        const sending = request(url, { method, path, headers: this.#headers, signal }, resolve).on("error", reject);
        if (given) sending.setTimeout(timeout, () => sending.destroy(new Error("it timed out")));
        sending.end(sent);
      });
      status = response.statusCode ?? 0;
      data = await text(response);
    } catch (cause) {
      const isUnsent = ["ECONNREFUSED", "ENOTFOUND"].includes(/** @type {any} */ (cause).code);
      throw new WorkroleError(`no answer from ${url.host}: ${cause}`, isUnsent ? "unavailable" : "uncertain", { cause });
    }
    if (status === 204) return { status, body: null };
    try {
      const answer = parse(data);
      if (status < 300 || answer.error.code) return { status, body: answer };
    } catch {
      // The error below covers it.
    }
    throw new WorkroleError(`${url.host} answered ${status}, and not as workrole does`, "uncertain");
  }

  async close() {}
}

module.exports = { Http };
