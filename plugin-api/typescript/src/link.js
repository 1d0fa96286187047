// The connection to the host.

"use strict";

/** @import { Host } from "./context.js" */

const { connect } = require("node:net");
const { WorkroleError } = require("./errors.js");
const { parse, stringify } = require("./json.js");

const MESSAGE_BYTES = 64 << 20;
/** While so much waits for the host, log lines are dropped: nothing can slow the one run that floods the log. */
const BACKLOG_BYTES = 8 << 20;

/** The host reads no lone surrogate, and keeps no more than this. @param {unknown} text */
const storable = (text) => String(text).slice(0, 16 << 10).toWellFormed();

/** @implements {Host} */
class Link {
  #socket;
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
    this.#socket = connect({ host: "127.0.0.1", port, noDelay: true });
    this.#socket.write(key);
    // The close follows every error.
    this.#socket.on("error", () => {}).on("close", () => process.exit());
    this.#socket.on("drain", () => this.#tellOfDroppedLines());
    /** @type {Buffer[]} */
    let chunks = [];
    let [size, needed] = [0, 4];
    this.#socket.on("data", (/** @type {Buffer} */ chunk) => {
      chunks.push(chunk);
      size += chunk.length;
      if (size < needed) return;
      const bytes = Buffer.concat(chunks);
      let start = 0;
      while ((needed = 4 + (size - start < 4 ? 0 : bytes.readUInt32LE(start))) <= size - start) {
        const message = parse(bytes.toString("utf8", start + 4, start + needed));
        start += needed;
        if (message.answer) this.#asked.get(message.answer.ask)?.(message.answer.answer);
        else receive(message);
      }
      [chunks, size] = [[bytes.subarray(start)], size - start];
    });
  }

  /** Leaves with whatever else this turn of the event loop sends. @param {object} message */
  send(message) {
    const text = stringify(message);
    if (text.length > MESSAGE_BYTES / 3 && Buffer.byteLength(text) > MESSAGE_BYTES) {
      throw new RangeError("it exceeds 64 MiB; enqueue the jobs one by one instead");
    }
    if (this.#unsent.push(text) === 1) setImmediate(() => this.flush());
  }

  flush() {
    const texts = this.#unsent.splice(0);
    const bytes = Buffer.allocUnsafe(texts.reduce((sum, text) => sum + 4 + Buffer.byteLength(text), 0));
    let end = 0;
    for (const text of texts) {
      const length = bytes.write(text, end + 4);
      end = bytes.writeUInt32LE(length, end) + length;
    }
    if (end) this.#socket.write(bytes);
  }

  /** @type {Host["ask"]} */
  ask(id, request, signal) {
    return new Promise((resolve, reject) => {
      const ask = this.#asks++;
      this.send({ ask: { id, ask, request } });
      const forget = () => {
        this.#asked.delete(ask);
        this.send({ forget: { id, ask } });
        reject(signal?.reason);
      };
      const open = signal && this.#openUnder(signal).add(forget);
      this.#asked.set(ask, ({ Ok, Err }) => {
        this.#asked.delete(ask);
        open?.delete(forget);
        if (Err) reject(new WorkroleError(Err.message, Err.conflict ? "conflict" : "failed"));
        else resolve(Ok);
      });
    });
  }

  /** One listener for all, since adding one costs as much as there are already. @param {AbortSignal} signal */
  #openUnder(signal) {
    const known = this.#open.get(signal);
    if (known) return known;
    /** @type {Set<() => void>} */
    const open = new Set();
    this.#open.set(signal, open);
    signal.addEventListener("abort", () => open.forEach((forget) => forget()));
    return open;
  }

  /** Ten times a second at most, however often a loop calls it. @type {Host["report"]} */
  report(id, fraction, message) {
    if (!this.#progress.has(id)) setTimeout(() => this.sendProgress(id), 100);
    this.#progress.set(id, { fraction, message: storable(message) });
  }

  /** @param {number} id */
  sendProgress(id) {
    const progress = this.#progress.get(id);
    if (this.#progress.delete(id)) this.send({ progress: { id, progress } });
  }

  /** At once, since the last line before a crash is the one that matters. @type {Host["log"]} */
  log(line) {
    if (this.#socket.writableLength > BACKLOG_BYTES) {
      this.#droppedLines++;
      return;
    }
    this.send({ log: { ...line, target: "node", message: storable(line.message) } });
    this.flush();
  }

  #tellOfDroppedLines() {
    if (!this.#droppedLines) return;
    const message = `${this.#droppedLines} log lines were dropped, since they came faster than the host could take them`;
    this.#droppedLines = 0;
    this.send({ log: { level: "warn", target: "node", message } });
  }
}

module.exports = { Link, storable };
