// For how long the event loop has been kept from the runs that wait for it.

"use strict";

const { performance } = require("node:perf_hooks");
const { clearInterval, setInterval } = require("node:timers");

const TICK = 100;

class Stalls {
  #timer;
  #past = 0;
  #ticked = performance.now();

  constructor() {
    const tick = () => {
      this.#past = this.total();
      this.#ticked = performance.now();
    };
    this.#timer = setInterval(tick, TICK).unref();
  }

  stop() {
    clearInterval(this.#timer);
  }

  /** In milliseconds. */
  total() {
    const late = performance.now() - this.#ticked - TICK;
    // A shorter wait is what a busy machine causes anyway.
    return late >= TICK ? this.#past + late : this.#past;
  }
}

module.exports = { Stalls };
