import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, Queue, transaction } from "../src/index.js";
import { LIBRARIES } from "./libraries.js";

const client = new Client(process.env.HOST_URL);
const payload = { n: 2n ** 70n, snake_case: "$1 'é' ?" };
const vacation = { employee: "ada", wait: "1h", on_timeout: "remind" };
const payloads = async (queue) => (await client.request("GET", `jobs?queue=${queue}`)).map((job) => job.payload);

for (const [name, connect] of Object.entries(LIBRARIES)) {
  test(`a job commits or rolls back with a transaction of ${name}`, async (t) => {
    const { pool, begin, end } = connect(process.env.DATABASE_URL);
    t.after(end);
    assert.throws(() => transaction(pool), /pool has no transaction/);
    const undone = begin(async (tx) => {
      await transaction(tx).enqueue(name, "lost");
      throw new Error("undo");
    });
    await assert.rejects(undone, /undo/);
    const id = await begin(async (tx) => {
      const jobs = transaction(tx);
      const enqueued = await jobs.enqueue(new Queue(name), payload, { batch: name, delay: "1h", key: "k" });
      assert.deepEqual([enqueued.created, await jobs.enqueue(name, 1, { key: "k" })], [true, { id: enqueued.id, created: false }]);
      await jobs.closeBatch(name);
      const instance = await jobs.startWorkflow("vacation", name, vacation);
      await jobs.signalWorkflow("vacation", name, "decision", { approved: true });
      assert.deepEqual(await payloads(name), []);
      return instance;
    });
    assert.deepEqual([await payloads(name), (await client.workflow("vacation", name)).id], [[payload], id]);
  });
}

test("what is no transaction is refused", () => {
  for (const given of [undefined, {}, "postgres://"]) assert.throws(() => transaction(given), /this is no transaction/);
});
