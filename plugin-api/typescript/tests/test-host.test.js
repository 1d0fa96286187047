import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";
import { Client, Permanent, transaction, work } from "../src/index.js";
import { TestHost, run } from "../src/testing.js";

async function hostOf(t, ...given) {
  const host = await TestHost.create(...given);
  t.after(() => host.close());
  return host;
}

test("the engine retries by the test's clock, and a double replaces a work", async (t) => {
  const charge = work({ name: "charge" }, () => assert.fail("the real one has run"));
  const double = work({ name: "charge" }, (ctx) => (ctx.attempt === 1 ? Promise.reject(new Error("declined")) : ctx.attempt));
  const host = await hostOf(t, [{ charge, unrelated: 1 }, double], { config: "work.charge.backoff = '1h'" });
  const id = await host.enqueue(charge, 500);
  await host.runUntilIdle();
  await assert.rejects(host.result(id), /declined/);
  await host.advance("2h");
  assert.deepEqual([await host.result(id), await host.enqueued(charge)], [2, [500]]);
});

test("a client in a work reaches the test's store", async (t) => {
  const client = new Client();
  const forward = work({ name: "forward" }, (_, n) => client.enqueue("onward", n));
  const hosts = [await hostOf(t, [forward]), await hostOf(t, [forward])];
  await Promise.all(hosts.map((host, n) => host.call(forward, n)));
  assert.deepEqual(await Promise.all(hosts.map((host) => host.enqueued("onward"))), [[0], [1]]);
});

test("works call, keep state and cancel by key", async (t) => {
  const price = work({ name: "price" }, (_, n) => n * 2);
  const order = work({ name: "order" }, async (ctx, n) => {
    ctx.writeStateOnSuccess("total", (await ctx.state("total")).value + (await ctx.call(price, n)));
    ctx.cancelOnSuccess("remind", "b");
    return [await ctx.cancel("remind", "a"), await ctx.cancel("remind", "none")];
  });
  const host = await hostOf(t, [price, order]);
  await host.writeState("total", 1);
  const ids = [await host.enqueue("remind", 1, { key: "a" }), await host.enqueue("remind", 1, { key: "b" })];
  assert.deepEqual([await host.call(order, 3), await host.state("total")], [[true, false], 7]);
  for (const id of ids) assert.equal((await host.client.job(id)).state, "cancelled");
  await assert.rejects(host.call("nobody"), { code: "timeout" });
});

test("several arounds nest, the first outermost", async (t) => {
  const order = [];
  const around = (name) => async (_, next) => {
    order.push(`into ${name}`);
    await next().finally(() => order.push(`out of ${name}`));
  };
  const host = await hostOf(t, [work({ name: "w" }, () => order.push("work"))], { around: [around("a"), around("b")] });
  assert.deepEqual([await host.call("w"), order], [3, ["into a", "into b", "work", "out of b", "out of a"]]);
});

test("a mistake in the configuration or in a work's options is refused", async () => {
  await assert.rejects(TestHost.create([], { config: "concurrency = 'many'" }), /many/);
  await assert.rejects(TestHost.create([work({ name: "w", timeout: "soon" }, String)]), /soon/);
  await assert.rejects(TestHost.create([String]), /not a work/);
});

test("run gives the verdicts that a host gives", async (t) => {
  const bodies = {
    "bad-name": (ctx) => ctx.enqueueOnSuccess("send mail", 1),
    "bad-delay": (ctx) => ctx.enqueue("later", 1, { delay: "soon" }).catch((error) => error.code),
    "bad-call": (ctx) => ctx.call("send mail").catch((error) => error.code),
    twice: async (ctx) => [(await ctx.enqueue("later", 1, { key: "k" })).created, (await ctx.enqueue("later", 2, { key: "k" })).created],
    closed: (ctx) => ctx.closeBatch("b").then(() => ctx.enqueue("later", 1, { batch: "b" })).then(() => "added", () => "refused"),
    conflict: (ctx) => ctx.writeState("k", 1, { ifVersion: 4 }).catch((error) => error.code),
    large: () => "x".repeat(5 << 20),
    deep: () => JSON.parse("[".repeat(200) + "]".repeat(200)),
    permanent: () => Promise.reject(new Permanent("no")),
  };
  const works = Object.entries(bodies).map(([name, body]) => work({ name, attempts: 1 }, body));
  const host = await hostOf(t, works);
  for (const it of works) {
    const inKit = await run(it).then(({ result }) => result, () => "dead");
    assert.deepEqual(inKit, await host.call(it).catch(() => "dead"), it.name);
  }
  await assert.rejects(run(work({ name: "w", timeout: "soon" }, String)), /soon/);
});

test("a transaction enqueues for a test host on a new database, and a served one is refused", async (t) => {
  const server = new pg.Pool({ connectionString: process.env.DATABASE_URL });
  await server.query(`CREATE DATABASE test_host_${process.pid}`);
  await server.end();
  const store = process.env.DATABASE_URL.replace(/[^/]*$/, `test_host_${process.pid}`);
  const double = work({ name: "double" }, (_ctx, number) => 2 * number);
  const host = await hostOf(t, [double], { store });
  const connection = new pg.Client(store);
  t.after(() => connection.end());
  await connection.connect();
  await connection.query("BEGIN");
  const { id } = await transaction(connection).enqueue(double, 4, { delay: "1h" });
  await connection.query("COMMIT");
  await host.advance("2h");
  assert.equal(await host.result(id), 8);
  await assert.rejects(TestHost.create([double], { store }), /give each TestHost a new database/);
});

test("one run refuses the jobs and the settings that a host would", async () => {
  const anything = work({ name: "anything" }, () => true);
  await assert.rejects(run(anything, "x".repeat(4 << 20)), /4 MiB/);
  await assert.rejects(run(anything, 1, { group: "two\nlines" }), /group/);
  await assert.rejects(run(anything, 1, { settings: { url: "a" } }), /takes no settings/);
});

test("it starts only the programs that it is asked for", async (t) => {
  const config = "plugin.other.command = ['false']";
  await hostOf(t, [], { config });
  await assert.rejects(TestHost.create([], { config, plugins: ["other"] }), /plugin.other is refused/);
});
