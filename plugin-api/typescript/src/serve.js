// The plugin's end of the protocol.

"use strict";

/** @import * as Api from "./api.js" */

const { Context } = require("./context.js");
const { Permanent } = require("./errors.js");
const { stringify } = require("./json.js");
const { Link, storable } = require("./link.js");
const { failure, surrounded } = require("./outcomes.js");
const { Definition } = require("./work.js");

/** @typedef {InstanceType<typeof Context>} Context */
/** @typedef {InstanceType<typeof Definition>} Definition */

const LEVEL = 2;

class Runner {
  /** @type {Map<number, { name: string, definition: Definition, state: unknown }>} */
  #works = new Map();
  /** @type {Map<number, Context>} */
  #runs = new Map();
  /** @type {Map<Function, Map<string, Promise<unknown>>>} */
  #states = new Map();
  #definitions;
  #around;
  #link;

  /** @param {Definition[]} definitions @param {Api.Around | undefined} around @param {number} port @param {string} key */
  constructor(definitions, around, port, key) {
    this.#definitions = definitions;
    this.#around = around;
    this.#link = new Link(port, key, (message) => this.#receive(message));
  }

  /** @param {any} message */
  #receive({ run, has_work: probe, cancel, check, prepare, hello }) {
    const about = run ?? probe;
    const work = about && this.#works.get(about.work);
    if (work) {
      const body = (probe && work.definition.hasWork) || work.definition.run;
      const [around, call] = [run && this.#around, (/** @type {Context} */ ctx) => body(ctx, about.payload, work.state)];
      void this.#run(work.name, about, around ? (ctx) => surrounded(around, ctx, call) : call);
    } else if (about) {
      this.#link.send({ end: { id: about.id, how: "unavailable", error: "it is not constructed" } });
    } else if (cancel) {
      const ctx = this.#runs.get(cancel.id);
      if (ctx) Context.cancel(ctx);
    } else if (check ?? prepare) {
      void this.#run("", check ?? prepare, () => this.#construct(check ?? prepare, Boolean(check)));
    } else if (hello) {
      this.#link.send({ manifest: { needs: LEVEL, works: this.#definitions.map((it) => it.description) } });
    }
  }

  /** @param {{ work: number, name: string, uses: string, settings: object }} about @param {boolean} onlyCheck */
  async #construct({ work, name, uses, settings }, onlyCheck) {
    const definition = this.#definitions.find((it) => it.name === uses);
    if (!definition) throw new Permanent(`this plugin has no work "${uses}"`);
    const { setup } = definition;
    if (!setup && Object.keys(settings).length) throw new Permanent("it takes no settings; remove them, or add a `setup`");
    if (!onlyCheck) this.#works.set(work, { name, definition, state: setup && (await this.#state(setup, settings)) });
  }

  /** @param {(settings: unknown) => unknown} setup @param {object} settings */
  #state(setup, settings) {
    const [states, key] = [this.#states.get(setup) ?? new Map(), stringify(settings)];
    const state = states.get(key) ?? Promise.resolve(setup(settings));
    this.#states.set(setup, states.set(key, state));
    state.catch(() => states.delete(key));
    return state;
  }

  /** @param {string} work @param {import("./context.js").Run} about @param {(ctx: Context) => unknown} body */
  async #run(work, about, body) {
    const [{ id }, ctx] = [about, new Context(this.#link, work, about)];
    this.#runs.set(id, ctx);
    let end;
    try {
      end = { id, how: "done", result: await body(ctx), effects: Context.attached(ctx) };
    } catch (error) {
      end = { id, ...failure(error) };
    }
    this.#runs.delete(id);
    this.#link.sendProgress(id);
    try {
      this.#link.send({ end: Context.isCancelled(ctx) ? { id, how: "cancelled" } : end });
    } catch (error) {
      this.#link.send({ end: { id, how: "permanent", error: storable(`the outcome cannot be sent: ${error}`) } });
    }
  }
}

/** @type {typeof Api.serve} */
const serve = (works, { around } = {}) => {
  const { WORKROLE_PLUGIN_PORT: port, WORKROLE_PLUGIN_KEY: key } = process.env;
  if (!port || !key) {
    throw new Error('a host starts this, and it serves once; give the host [plugin.NAME] with command = ["node", "FILE"]');
  }
  // Taken away, so that nothing which a work starts mistakes itself for the plugin.
  delete process.env.WORKROLE_PLUGIN_PORT;
  delete process.env.WORKROLE_PLUGIN_KEY;
  void new Runner(works.map(Definition.of), around, Number(port), key);
};

module.exports = { serve };
