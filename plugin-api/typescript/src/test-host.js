// The real engine, with a store in memory and a clock that the test moves. The works run in the test's own process.

"use strict";

/** @import * as Api from "./api.js" */
/** @import { TestOptions } from "./testing-api.js" */

const { Routes, callBody } = require("./client.js");
const { path } = require("./commands.js");
const { WorkroleError } = require("./errors.js");
const { durationText, nameOf, hostOptions } = require("./job.js");
const { decodeState, encodeState, sendable } = require("./json.js");
const { Child } = require("./pipe.js");
const { Runner } = require("./runner.js");
const { definitionsOf } = require("./work.js");

/** Nothing runs by itself in a test, so a client that waited for a work would wait in vain. */
class TestClient extends Routes {
  /** @override @param {Api.Target} queue @param {unknown} [payload] @param {Api.CallOptions} [options] */
  async call(queue, payload, options) {
    const { id } = await this.request("POST", "calls", { ...callBody(queue, payload, options), detach: true });
    await this.request("POST", "test/run-until-idle");
    const answer = await this.request("POST", path("calls", id, "collect"), { wait: "0s" });
    if (answer && "result" in answer) return answer.result;
    throw new WorkroleError(`the call has no reply: ${(await this.request("GET", path("jobs", id, "why"))).why}`, "timeout");
  }

  /** @override @param {Api.Target} workflow @param {string} key @param {string} signal @param {unknown} [data] */
  async signalWorkflow(workflow, key, signal, data) {
    await this.request("POST", path("workflows", nameOf(workflow), key, "signal"), { signal, data: sendable(data), wait: "0s" });
  }
}

class TestHost {
  /** @param {TestClient} client */
  constructor(client) {
    if (!(client instanceof TestClient)) throw new TypeError("make one with `await TestHost.create(works)`");
    this.client = client;
  }

  /** @param {unknown} works @param {TestOptions} options */
  static async create(works = [], { config = "", store, plugins = [], ...options } = {}) {
    hostOptions(options, ["config", "store", "plugins", "around", "onFailure"]);
    const byName = new Map(definitionsOf(works).map((it) => [it.name, it]));
    const child = new Child(["--test"], {}, ({ connect }) => {
      if (!connect) return;
      const runner = new Runner([...byName.values()], options, connect.port, connect.key);
      runner.testStore = child;
      // The child keeps Node.js alive for as long as anything can run.
      runner.socket.unref();
    });
    child.send({ test: { config, store, plugins: [plugins].flat() } });
    await child.ready();
    // A test often enqueues for a work that it leaves out.
    return new TestHost(new TestClient(child, () => {}));
  }

  /** @param {Api.Target} queue @param {unknown} [payload] @param {Api.JobOptions} [options] */
  async enqueue(queue, payload, options) {
    return (await this.client.enqueue(queue, payload, options)).id;
  }

  /** @param {Api.Target} queue @param {unknown} [payload] @param {Api.CallOptions} [options] */
  call(queue, payload, options) {
    return this.client.call(queue, payload, options);
  }

  async runUntilIdle() {
    await this.client.request("POST", "test/run-until-idle");
  }

  /** @param {Api.Duration} duration */
  async advance(duration) {
    await this.client.request("POST", "test/advance", { by: durationText(duration) });
  }

  /** @param {number} id */
  async result(id) {
    return (await this.client.request("GET", path("test", "jobs", id, "result"))).result;
  }

  /** @param {number} id */
  async emitted(id) {
    return this.client.request("GET", path("test", "jobs", id, "emitted"));
  }

  /** @param {Api.Target} queue */
  async enqueued(queue) {
    return this.client.request("GET", path("test", "queues", nameOf(queue), "enqueued"));
  }

  /** @param {Api.Target} workflow @param {string} key @param {unknown} [input] */
  async start(workflow, key, input) {
    await this.client.startWorkflow(workflow, key, input);
    await this.runUntilIdle();
    return this.workflow(workflow, key);
  }

  /** @param {Api.Target} workflow @param {string} key @param {string} signal @param {unknown} [data] */
  async signal(workflow, key, signal, data) {
    await this.client.signalWorkflow(workflow, key, signal, data);
    await this.runUntilIdle();
    return this.workflow(workflow, key);
  }

  /** @param {Api.Target} workflow @param {string} key */
  workflow(workflow, key) {
    return this.client.workflow(workflow, key);
  }

  /** @param {string} key */
  async state(key) {
    const { value } = await this.client.request("POST", "test/read-state", { key });
    return decodeState(value);
  }

  /** @param {string} key @param {unknown} value */
  async writeState(key, value) {
    await this.client.request("POST", "test/write-state", { key, value: encodeState(value) });
  }

  close() {
    return this.client.close();
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }
}

module.exports = { TestHost };
