// For how long the event loop has been kept from the runs that wait for it.

"use strict";

const TICK = 100;

class Stalls {
  #past = 0;
  #ticked = performance.now();

  constructor() {
    const tick = () => {
      this.#past = this.total();
      this.#ticked = performance.now();
    };
    setInterval(tick, TICK).unref();
  }

  /** In milliseconds. */
  total() {
    const late = performance.now() - this.#ticked - TICK;
    // A shorter wait is what a busy machine causes anyway.
    return late >= TICK ? this.#past + late : this.#past;
  }
}

module.exports = { Stalls };
