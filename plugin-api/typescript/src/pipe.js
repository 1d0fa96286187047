// Requests to a `workrole pipe`, the child process that opens a store.

"use strict";

const { spawn } = require("node:child_process");
const { WorkroleError } = require("./errors.js");
const { framed, isTooLong, readFrames } = require("./frames.js");
const { stringify } = require("./json.js");
const { MISSING, installedProgram } = require("./program.js");

/** @typedef {{ status: number, body: any }} Response */
/** @typedef {{ cwd?: string, env?: NodeJS.ProcessEnv }} SpawnOptions */

/** The child had died before the request was written, so another one can safely be given it. */
class Unsent extends WorkroleError {
  constructor() {
    super("the workrole process has ended", "unavailable");
  }
}

/** One process. It keeps Node.js alive only while somebody waits for it, and exits when Node.js does. */
class Child {
  #process;
  /** @type {Map<number, { resolve(response: Response): void, reject(error: Error): void }>} */
  #pending = new Map();
  #requests = 0;
  #waiters = 0;
  #isReady = false;
  /** Why it has served nothing. @type {Error | undefined} */
  #refusal;
  #ready;
  #ended;
  isGone = false;

  /** @param {string[]} args @param {SpawnOptions} spawnOptions @param {(message: any) => void} [onOther] */
  constructor(args, spawnOptions, onOther) {
    const program = installedProgram() ?? "workrole";
    const child = spawn(program, ["pipe", ...args], { ...spawnOptions, stdio: ["pipe", "pipe", "inherit"], windowsHide: true });
    this.#process = child;
    child.on("error", (cause) => {
      this.#refusal = new WorkroleError(`cannot start ${program}: ${cause.message}; ${MISSING}`, "unavailable", { cause });
    });
    // The close follows every error.
    child.stdin.on("error", () => {});
    child.stdout.on("error", () => {});
    /** @type {Promise<Error>} */
    this.#ended = new Promise((resolve) => child.on("close", (code, signal) => resolve(this.#end(signal ?? `status ${code}`))));
    /** @type {Promise<void>} */
    this.#ready = new Promise((resolve) => {
      readFrames(child.stdout, (message) => {
        if (message.response) {
          this.#pending.get(message.response.id)?.resolve(message.response);
        } else if (message.ready) {
          this.#isReady = true;
          resolve();
        } else if (message.refused) {
          this.#refusal = new WorkroleError(message.refused.message, message.refused.code);
        } else {
          onOther?.(message);
        }
      });
    });
    this.#keepAlive(false);
  }

  /** @param {object} message */
  send(message) {
    this.#process.stdin.write(framed([stringify(message)]));
  }

  /** Throws what has kept it from opening the store. */
  async ready() {
    const error = await this.#waitFor(Promise.race([this.#ready, this.#ended]));
    if (error) throw error;
  }

  /** @param {string} method @param {string} path @param {object} [body] @param {AbortSignal} [signal] @returns {Promise<Response>} */
  async request(method, path, body, signal) {
    if (this.isGone) throw new Unsent();
    const id = this.#requests++;
    const text = stringify({ request: { id, method, path, body } });
    if (isTooLong(text)) throw new WorkroleError("the request exceeds 64 MiB; store the data elsewhere, and send its name", "too_large");
    const { stdin } = this.#process;
    // Of writes that have queued up and then fail together, some may have been read.
    const isAlone = stdin.writableLength === 0;
    /** @type {Promise<Response>} */
    const response = new Promise((resolve, reject) => {
      this.#pending.set(id, { resolve, reject });
      stdin.write(framed([text]), (error) => {
        if (!error || !isAlone || !this.#isReady) return;
        this.isGone = true;
        reject(new Unsent());
      });
    });
    const abandon = () => {
      this.send({ forget: { id } });
      this.#pending.get(id)?.reject(signal?.reason);
    };
    signal?.addEventListener("abort", abandon);
    try {
      return await this.#waitFor(response);
    } finally {
      signal?.removeEventListener("abort", abandon);
      this.#pending.delete(id);
    }
  }

  /** Lets the requests in flight end first. */
  async close() {
    this.isGone = true;
    if (!this.#waiters) this.#process.stdin.end();
    this.#keepAlive(true);
    await this.#ended;
  }

  /** @template T @param {Promise<T>} promise */
  async #waitFor(promise) {
    if (this.#waiters++ === 0) this.#keepAlive(true);
    try {
      return await promise;
    } finally {
      this.#waiters--;
      if (!this.#waiters && this.isGone) this.#process.stdin.end();
      else if (!this.#waiters) this.#keepAlive(false);
    }
  }

  /** @param {boolean} isKept */
  #keepAlive(isKept) {
    const child = this.#process;
    for (const handle of /** @type {any[]} */ ([child, child.stdin, child.stdout])) {
      if (isKept) handle.ref();
      else handle.unref();
    }
  }

  /** @param {string} how */
  #end(how) {
    this.isGone = true;
    const error =
      this.#refusal ??
      (this.#isReady
        ? new WorkroleError(`the workrole process ended (${how}) before it answered; the request may have had its effect`, "uncertain")
        : new WorkroleError(`the workrole process ended (${how}) before it had opened the store`, "unavailable"));
    for (const { reject } of this.#pending.values()) reject(error);
    return error;
  }
}

/** Starts a child when the first request comes, and another if that has died. */
class Pipe {
  #start;
  /** @type {Child | undefined} */
  #child;

  /** @param {string[]} args @param {SpawnOptions} spawnOptions */
  constructor(args, spawnOptions) {
    this.#start = () => new Child(args, spawnOptions);
  }

  /** @param {string} method @param {string} path @param {object} [body] @param {AbortSignal} [signal] */
  async request(method, path, body, signal) {
    try {
      return await this.#liveChild().request(method, path, body, signal);
    } catch (error) {
      if (!(error instanceof Unsent)) throw error;
      return this.#liveChild().request(method, path, body, signal);
    }
  }

  async close() {
    await this.#child?.close();
  }

  #liveChild() {
    if (!this.#child || this.#child.isGone) this.#child = this.#start();
    return this.#child;
  }
}

module.exports = { Child, Pipe };
