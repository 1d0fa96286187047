import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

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
  fs.writeFileSync(join(cwd, "workrole.toml"), "[plugin.tasks]\ncommand = ['node', 'tasks.cjs']\nstart_timeout = '1m'");
  const env = { PATH: process.env.PATH };
  const workrole = (...words) => execFileSync(process.env.HOST_PROGRAM, words, { cwd, env, stdio: "pipe" }).toString().trim();
  const expected = [["odd", 1, "Permanent"], ["large", 1, "Permanent"], ["overdue", 1, "DOMException"], ["misfit", 2, "Misfit"]];
  const ids = expected.map(([queue]) => workrole("enqueue", queue));
  workrole("run", "--until-idle");
  for (const [place, [, attempts, error]] of expected.entries()) {
    const job = JSON.parse(workrole("jobs", "show", ids[place], "--json"));
    assert.deepEqual([job.state, job.attempts], ["dead", attempts]);
    assert.match(workrole("jobs", "log", ids[place]), new RegExp(`reported ${error}`));
  }
});
