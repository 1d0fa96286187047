// After a reload, `--inspect` finds its port held by the process that is being replaced, and Node.js goes on without it.

"use strict";

const { once } = require("node:events");
const { createServer } = require("node:net");
const { setTimeout } = require("node:timers/promises");

/** Opens the inspector once its port is free. */
async function reopenInspector() {
  const args = [...(process.env.NODE_OPTIONS ?? "").split(/\s+/), ...process.execArgv];
  const flag = args.findLast((arg) => /^--inspect(-brk|-wait)?(=|$)/.test(arg));
  if (!flag || !process.features.inspector) return;
  const inspector = require("node:inspector");
  const address = flag.split("=")[1] ?? "";
  const host = address.replace(/(^|:)\d+$/, "").replace(/^\[|\]$/g, "") || "127.0.0.1";
  while (!inspector.url()) {
    await setTimeout(250, undefined, { ref: false });
    // A try of the inspector's own would print a line each time.
    const probe = createServer().listen(process.debugPort, host);
    const isFree = await once(probe, "listening").then(() => true, () => false);
    await new Promise((resolve) => probe.close(resolve));
    if (isFree && !inspector.url()) inspector.open(process.debugPort, host);
  }
}

module.exports = { reopenInspector };
