// Makes this process a plugin of the host that has started it.

"use strict";

/** @import * as Api from "./api.js" */

const { pathToFileURL } = require("node:url");
const { reopenInspector } = require("./inspector.js");
const { describe } = require("./outcomes.js");
const { Runner } = require("./runner.js");
const { trackRuns } = require("./runs.js");
const { definitionsOf } = require("./work.js");

/** @typedef {{ works: ReturnType<typeof definitionsOf>, options: Api.ServeOptions }} Served */

/** While files are being loaded, what their calls of `serve` have given. @type {Served[] | undefined} */
let gathered;
let isServing = false;

/** Whether the code that has called `serve` is the file that `node` was given. */
function isCalledByMain() {
  const holder = { stack: "" };
  Error.captureStackTrace(holder, serve);
  const caller = String(holder.stack).split("\n")[1] ?? "";
  try {
    const main = require.resolve(process.argv[1]);
    return caller.includes(`${main}:`) || caller.includes(`${pathToFileURL(main)}:`);
  } catch {
    // `node -e` has no file.
    return false;
  }
}

/** @param {unknown} works @param {Api.ServeOptions} [options] */
function serve(works, options = {}) {
  const definitions = definitionsOf(works);
  if (gathered) {
    gathered.push({ works: definitions, options });
    return;
  }
  if (isServing) throw new Error("a program serves once; give all its works to one call of serve()");
  const { WORKROLE_PLUGIN_PORT: port, WORKROLE_PLUGIN_KEY: key } = process.env;
  if (!port || !key) {
    // An application or a test imports the file for its works.
    if (!isCalledByMain()) return;
    throw new Error("a host starts this file; use `npx workrole run FILE`");
  }
  // Taken away, so that nothing which a work starts mistakes itself for the plugin.
  delete process.env.WORKROLE_PLUGIN_PORT;
  delete process.env.WORKROLE_PLUGIN_KEY;
  isServing = true;
  trackRuns(({ ctx }, error) => {
    ctx.log.error("a promise was rejected after its run had ended; is an `await` missing?", describe(error));
  });
  new Runner(definitions, options, Number(port), key).socket.on("close", () => process.exit());
  void reopenInspector();
}

/** Serves what each file gives to `serve`; or, if it does not call that, what it exports. @param {string[]} files */
async function serveFiles(files) {
  /** @type {Served[]} */
  const served = [];
  gathered = served;
  for (const file of files) {
    const before = served.length;
    const exported = await import(pathToFileURL(file).href);
    if (served.length === before) served.push({ works: definitionsOf(exported), options: {} });
  }
  gathered = undefined;
  const works = [...new Set(served.flatMap((it) => it.works))];
  // A file may call `serve` once something that it has not awaited is done. Otherwise the process now runs out of work.
  if (!works.length) {
    process.once("beforeExit", () => {
      throw new Error(`there is no work in ${files.join(", ")}; export what work() gives, or call serve([...])`);
    });
    return;
  }
  /** @type {Record<string, unknown[]>} */
  const options = {};
  for (const [name, hooks] of served.flatMap((it) => Object.entries(it.options))) {
    options[name] = [...(options[name] ?? []), ...[hooks ?? []].flat()];
  }
  serve(works, options);
}

module.exports = { serve, serveFiles };
