import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";
import pg from "pg";
import { Client, transaction } from "../src/index.js";

const client = new Client(process.env.HOST_URL);
const payload = { n: 2n ** 70n, text: "$1 'é'" };
const vacation = { employee: "ada", wait: "1h", on_timeout: "remind" };
const payloads = async (queue) => (await client.request("GET", `jobs?queue=${queue}`)).map((job) => job.payload);

test("enqueues, calls and signals over HTTP", async () => {
  const { id, created } = await client.enqueue("http", payload, { key: "k", at: new Date("2040-01-01"), keepKey: "1d" });
  assert.deepEqual([created, await client.enqueue("http", 1, { key: "k", delay: 5 })], [true, { id, created: false }]);
  assert.deepEqual([(await client.job(id)).payload, await client.call("echo", payload)], [payload, payload]);
  await client.startWorkflow("vacation", "a/b ?", vacation);
  await client.signalWorkflow("vacation", "a/b ?", "decision", { approved: true });
  await client.closeBatch("over", "summary");
  await assert.rejects(client.enqueue("http", 1, { batch: "over" }), { code: "conflict" });
  await assert.rejects(client.call("do", { fail: "no" }), { code: "failed" });
  await assert.rejects(client.call("nobody", 1, { timeout: 10 }), { code: "timeout" });
  await assert.rejects(new Client(process.env.HOST_URL, "wrong").job(1), { code: "unauthorized" });
});

test("a warning is emitted", async () => {
  const [[warning]] = await Promise.all([once(process, "warning"), client.enqueue("ehco")]);
  assert.match(warning.message, /did you mean "echo"/);
});

test("a filter that is undefined is refused", async () => {
  await assert.rejects(client.request("POST", "jobs/delete", { queue: undefined, state: "cancelled" }), /queue: it is null/);
});

test("a transaction enqueues in the schema that it is given", async (t) => {
  const list = ["--store", process.env.DATABASE_URL, "--schema", "user", "jobs", "list", "--json"];
  const queues = () => JSON.parse(execFileSync(process.env.HOST_PROGRAM, list)).map((job) => job.queue);
  assert.deepEqual(queues(), []);
  const connection = new pg.Client({ connectionString: process.env.DATABASE_URL });
  await connection.connect();
  t.after(() => connection.end());
  await transaction(connection, { schema: "user" }).enqueue("staged", 1);
  assert.deepEqual([queues(), await payloads("staged")], [["staged"], []]);
  for (const schema of ["", "Staging", 'a"b', "pg_temp", null]) {
    assert.throws(() => transaction(connection, { schema }), /not a schema's name/);
  }
});
