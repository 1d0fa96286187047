// The connection to the host.

"use strict";

/** @import { Host } from "./context.js" */

const { connect } = require("node:net");
// Not the global ones, which a test may have replaced with fakes.
const { setImmediate, setTimeout } = require("node:timers");
const { WorkroleError } = require("./errors.js");
const { framed, isTooLong, readFrames } = require("./frames.js");
const { stringify } = require("./json.js");

/** While so much waits for the host, log lines are dropped: nothing can slow the one run that floods the log. */
const BACKLOG_BYTES = 8 << 20;

/** The host reads no lone surrogate, and keeps no more than this. @param {unknown} text */
const truncated = (text) => String(text).slice(0, 16 << 10).toWellFormed();

/** @implements {Host} */
class Link {
  /** @type {string[]} */
  #unsent = [];
  #asks = 0;
  /** @type {Map<number, (answer: any) => void>} */
  #asked = new Map();
  /** @type {Map<number, object>} */
  #progress = new Map();
  /** How to give up each request, by its run's signal. @type {WeakMap<AbortSignal, Set<() => void>>} */
  #open = new WeakMap();
  #droppedLines = 0;

  /** @param {number} port @param {string} key @param {(message: any) => void} receive */
  constructor(port, key, receive) {
    this.socket = connect({ host: "127.0.0.1", port, noDelay: true });
    this.socket.write(key);
    // The close follows every error.
    this.socket.on("error", () => {});
    this.socket.on("drain", () => this.#reportDroppedLines());
    readFrames(this.socket, (message) => {
      if (!message.answer) return receive(message);
      const onAnswer = this.#asked.get(message.answer.ask);
      this.#asked.delete(message.answer.ask);
      onAnswer?.(message.answer.answer);
    });
  }

  /** Leaves with whatever else this turn of the event loop sends. @param {object} message */
  send(message) {
    const text = stringify(message);
    if (isTooLong(text)) throw new RangeError("it exceeds 64 MiB; enqueue the jobs one by one instead");
    if (this.#unsent.push(text) === 1) setImmediate(() => this.flush());
  }

  flush() {
    if (this.#unsent.length) this.socket.write(framed(this.#unsent.splice(0)));
  }

  /** Gives the request's number. @param {number} id @param {object} request @param {(answer: any) => void} [onAnswer] */
  request(id, request, onAnswer) {
    const ask = this.#asks++;
    this.send({ ask: { id, ask, request } });
    if (onAnswer) this.#asked.set(ask, onAnswer);
    return ask;
  }

  /** @param {number} ask */
  ignore(ask) {
    this.#asked.delete(ask);
  }

  /** @type {Host["ask"]} */
  async ask(id, request, signal) {
    const { Ok, Err } = await new Promise((resolve, reject) => {
      const ask = this.request(id, request, (answer) => {
        open?.delete(forget);
        resolve(answer);
      });
      const forget = () => {
        this.ignore(ask);
        this.send({ forget: { id, ask } });
        reject(signal?.reason);
      };
      const open = signal && this.#openUnder(signal).add(forget);
    });
    // Made here, its stack leads to the work that awaits it.
    if (Err) throw new WorkroleError(Err.message, Err.conflict ? "conflict" : "failed");
    return Ok;
  }

  /** One listener for all, since adding one costs as much as there are already. @param {AbortSignal} signal */
  #openUnder(signal) {
    const known = this.#open.get(signal);
    if (known) return known;
    /** @type {Set<() => void>} */
    const open = new Set();
    this.#open.set(signal, open);
    signal.addEventListener("abort", () => {
      for (const forget of open) forget();
    });
    return open;
  }

  /** Ten times a second at most, however often a loop calls it. @type {Host["report"]} */
  report(id, fraction, message) {
    if (!this.#progress.has(id)) setTimeout(() => this.sendProgress(id), 100).unref();
    this.#progress.set(id, { fraction, message: truncated(message) });
  }

  /** @param {number} id */
  sendProgress(id) {
    const progress = this.#progress.get(id);
    if (this.#progress.delete(id)) this.send({ progress: { id, progress } });
  }

  /** At once, since the last line before a crash is the one that matters. @type {Host["log"]} */
  log(line) {
    if (this.socket.writableLength > BACKLOG_BYTES) {
      this.#droppedLines++;
      return;
    }
    this.send({ log: { ...line, target: "node", message: truncated(line.message) } });
    this.flush();
  }

  #reportDroppedLines() {
    if (!this.#droppedLines) return;
    const message = `${this.#droppedLines} log lines were dropped, since they came faster than the host could take them`;
    this.#droppedLines = 0;
    this.send({ log: { level: "warn", target: "node", message } });
  }
}

module.exports = { Link, truncated };
