// The plugin's end of the protocol.

"use strict";

/** @import * as Api from "./api.js" */

const { Context } = require("./context.js");
const { Permanent } = require("./errors.js");
const { stringify } = require("./json.js");
const { Link, storable } = require("./link.js");
const { describe, failure, surrounded } = require("./outcomes.js");
const { Run, trackRuns } = require("./runs.js");
const { Stalls } = require("./stalls.js");
const { Definition } = require("./work.js");

/** @typedef {InstanceType<typeof Context>} Context */
/** @typedef {InstanceType<typeof Definition>} Definition */
/** @typedef {InstanceType<typeof Run>} Run */

const LEVEL = 3;

class Runner {
  /** @type {Map<number, { name: string, definition: Definition, state: unknown }>} */
  #works = new Map();
  /** @type {Map<number, Run>} */
  #runs = new Map();
  #stalls = new Stalls();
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
    trackRuns(({ ctx }, error) => {
      ctx.log.error("a promise was rejected after its run had ended; is an `await` missing?", describe(error));
    });
  }

  /** @param {any} message */
  #receive({ run, has_work: probe, cancel, check, prepare, hello }) {
    const about = run ?? probe;
    const work = about && this.#works.get(about.work);
    if (work) {
      const body = (probe && work.definition.hasWork) || work.definition.run;
      const around = run && this.#around;
      void this.#run(work.name, about, (it) => {
        const call = () => body(it.ctx, about.payload, work.state);
        return it.own(around ? () => surrounded(around, it.ctx, async () => it.check(await call())) : call);
      });
    } else if (about) {
      this.#link.send({ end: { id: about.id, how: "unavailable", error: "it is not constructed" } });
    } else if (cancel) {
      this.#cancel(cancel.id);
    } else if (check ?? prepare) {
      void this.#run("", check ?? prepare, () => this.#construct(check ?? prepare, Boolean(check)));
    } else if (hello) {
      this.#link.send({ manifest: { needs: LEVEL, works: this.#definitions.map((it) => it.description) } });
    }
  }

  /** @param {number} id */
  #cancel(id) {
    const run = this.#runs.get(id);
    if (!run) return;
    this.#link.send({ cancelling: { id, stalled: Math.max(0, Math.round(this.#stalls.total() - run.stalledBefore)) } });
    // Before the run's listeners, which may block.
    this.#link.flush();
    run.own(() => Context.cancel(run.ctx));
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

  /** @param {string} work @param {import("./context.js").Run} about @param {(run: Run) => unknown} body */
  async #run(work, about, body) {
    const [{ id }, ctx] = [about, new Context(this.#link, work, about)];
    const run = new Run(ctx, this.#stalls.total());
    this.#runs.set(id, run);
    let end;
    try {
      end = { id, how: "done", result: run.check(await body(run)), effects: Context.attached(ctx) };
    } catch (error) {
      end = { id, ...failure(error) };
    }
    run.hasEnded = true;
    this.#runs.delete(id);
    this.#link.sendProgress(id);
    if (Context.isCancelled(ctx)) end = { id, how: "cancelled" };
    if (end.how === "done") {
      try {
        return this.#link.send({ end });
      } catch (error) {
        end = { id, how: "permanent", error: storable(`the outcome cannot be sent: ${error}`) };
      }
    }
    this.#link.send({ end: { ...end, lingers: run.lingers } });
    if (run.lingers) {
      await run.settled();
      this.#link.send({ settled: { id } });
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
