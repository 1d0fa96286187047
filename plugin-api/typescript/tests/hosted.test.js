/* oxlint-disable consistent-function-scoping -- A test keeps its helpers beside it. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { Site, until } from "./site.js";

const PROGRAM = `
  const { once } = require("node:events");
  const { serve, work } = require(${JSON.stringify(fileURLToPath(new URL("../src/index.js", import.meta.url)))});
  const around = (ctx, run) => run().catch((error) => ctx.log.error("reported", error.constructor.name));
  serve([
    work({ name: "odd", attempts: 1 }, () => new Blob(["a"])),
    work({ name: "large", attempts: 1 }, () => "x".repeat(5 << 20)),
    work({ name: "overdue", attempts: 1, timeout: "1s" }, async (ctx) => void (await once(ctx.signal, "abort"))),
    work({ name: "misfit", attempts: 2, backoff: 0, validate: (it) => it.length }, String),
  ], { around });`;

test("around sees each run that fails, also one that has returned", (t) => {
  const cwd = fs.mkdtempSync(join(tmpdir(), "workrole-"));
  t.after(() => fs.rmSync(cwd, { recursive: true }));
  fs.writeFileSync(join(cwd, "tasks.cjs"), PROGRAM);
  fs.writeFileSync(join(cwd, "workrole.toml"), "[plugin.tasks]\ncommand = ['node', 'tasks.cjs']");
  const env = { PATH: process.env.PATH };
  const workrole = (...words) => execFileSync(process.env.HOST_PROGRAM, words, { cwd, env, stdio: "pipe" }).toString().trim();
  const expected = [["odd", 1, "Permanent"], ["large", 1, "Permanent"], ["overdue", 1, "DOMException"], ["misfit", 2, "Mismatch"]];
  const ids = expected.map(([queue]) => workrole("enqueue", queue));
  workrole("run", "--until-idle");
  for (const [place, [, attempts, error]] of expected.entries()) {
    const job = JSON.parse(workrole("jobs", "show", ids[place], "--json"));
    assert.deepEqual([job.state, job.attempts], ["dead", attempts]);
    assert.match(workrole("jobs", "log", ids[place]), new RegExp(`reported ${error}`));
  }
});

test("onFailure hears of every kind of failure once, with the error that was thrown", async (t) => {
  const site = new Site(t, {
    "tasks.cjs": `
      const fs = require("node:fs");
      const { Later, Permanent, serve, work } = require("workrole");
      const once = (name, run, options) => work({ name, attempts: 1, ...options }, run);
      const onFailure = ({ work, kind, error, retries }) => fs.appendFileSync("heard", [work, kind, error.constructor.name, retries] + "\\n");
      serve([
        once("throws", () => null.field),
        once("permanent", () => Promise.reject(new Permanent("no"))),
        once("odd", () => new Map()),
        once("effect", (ctx) => ctx.enqueueOnSuccess("send mail")),
        once("overdue", (ctx) => require("node:events").once(ctx.signal, "abort"), { timeout: "100ms" }),
        once("blocks", () => { for (;;); }, { timeout: "100ms" }),
        once("killed", () => process.kill(process.pid, "SIGKILL")),
        once("later", () => Promise.reject(new Later("1h"))),
        once("unbuilt", String, { setup: () => Promise.reject(new RangeError("no model")) }),
      ], { onFailure: [() => Promise.reject(new Error("a broken hook")), onFailure] });`,
  });
  site.host("tasks.cjs");
  site.workrole("enqueue", "later");
  const expected = [
    "throws,error,TypeError,false",
    "permanent,error,Permanent,false",
    "odd,error,TypeError,false",
    "effect,error,WorkroleError,false",
    "overdue,timeout,WorkroleError,false",
    "blocks,timeout,WorkroleError,false",
    "killed,crash,WorkroleError,false",
    "unbuilt,setup,RangeError,true",
  ];
  for (const line of expected) {
    site.workrole("enqueue", line.split(",")[0]);
    await until(() => site.lines("heard").includes(line));
  }
  // A job that may not have been at fault for a stall or a crash runs again, and is heard of again.
  const heard = site.lines("heard").filter((line) => !/,(timeout|crash),.*,true$/.test(line));
  assert.deepEqual(heard.slice(0, expected.length), expected);
});

test("files are served by what they export or give to serve, and an application may import either", (t) => {
  const site = new Site(t, {
    "a.mjs": `import { work } from "workrole"; export const a = work({ name: "a" }, String);`,
    "b.cjs": `const { serve, work } = require("workrole"); serve([work({ name: "b" }, String)]);`,
    "c.cjs": `Object.assign(module.exports, { c: require("workrole").work({ name: "c" }, String) });`,
    "app.mjs": `import "./b.cjs"; console.log("imported");`,
    "none.mjs": "export const n = 1;",
  });
  const ids = ["a", "b", "c"].map((queue) => site.workrole("enqueue", queue));
  site.workrole("run", "--until-idle", "a.mjs", "b.cjs", "c.cjs");
  for (const id of ids) assert.equal(JSON.parse(site.workrole("jobs", "show", id, "--json")).state, "done");
  assert.equal(site.run(process.execPath, "app.mjs"), "imported");
  assert.throws(() => site.run(process.execPath, "b.cjs"), /use `npx workrole run FILE`/);
  assert.throws(() => site.workrole("check", "none.mjs"), (error) => /there is no work in/.test(error.stdout + error.stderr));
});

test("the inspector follows a reload", async (t) => {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  const tasks = (version) => `const { serve, work } = require("workrole");
    serve([work({ name: "where" }, () => [${version}, require("node:inspector").url() ?? null])]);`;
  const config = `[plugin.tasks]\ncommand = ['${process.execPath}', '--inspect=${port}', 'tasks.cjs']\nwatch = ['tasks.cjs']`;
  const site = new Site(t, { "tasks.cjs": tasks(1), "workrole.toml": config });
  site.host();
  for (const version of [1, 2]) {
    if (version > 1) site.write("tasks.cjs", tasks(version));
    await until(() => new RegExp(`\\[${version},"ws://127.0.0.1:${port}/`).test(site.workrole("call", "where").replace(/\s/g, "")));
  }
});

test("a retry waits for the other promises of a `Promise.all` that has rejected", async (t) => {
  const site = new Site(t, {
    "tasks.cjs": `
      const fs = require("node:fs");
      const { setTimeout } = require("node:timers/promises");
      const { serve, work, workflow } = require("workrole");
      const failed = new Set();
      const failOnce = async (name) => { if (!failed.has(name) && failed.add(name)) throw new Error("no luck"); };
      const slow = async (name) => {
        fs.appendFileSync(name, "start\\n");
        await setTimeout(500);
        fs.appendFileSync(name, "end\\n");
      };
      // As a query builder does, it starts at each \`then\`.
      const lazy = (name) => ({ then: (resolve) => resolve(slow(name)) });
      const both = (name) => Promise.all(new Set([lazy(name), failOnce(name)]));
      serve([
        work({ name: "job", backoff: 0 }, () => both("job")),
        workflow({ name: "flow", backoff: 0 }, (flow) => flow.step("both", () => both("flow").then(() => 1))),
        work({ name: "nap" }, () => setTimeout(200)),
        work({ name: "calling", backoff: 0 }, async (ctx) => {
          fs.appendFileSync("calling", process.pid + "\\n");
          await Promise.race([new Promise(() => {}), Promise.all([ctx.call("nap"), failOnce("calling")])]);
        }),
      ]);`,
  });
  site.workrole("enqueue", "job");
  site.workrole("enqueue", "calling");
  site.workrole("workflow", "start", "flow", "--key", "k");
  site.host("tasks.cjs");
  for (const name of ["job", "flow"]) {
    await until(() => site.lines(name).length >= 4);
    assert.deepEqual(site.lines(name), ["start", "end", "start", "end"], name);
  }
  await until(() => site.lines("calling").length > 1);
  assert.equal(new Set(site.lines("calling")).size, 1, "an open call or a race has cost the process");
});
