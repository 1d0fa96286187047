import assert from "node:assert/strict";
import { test } from "node:test";
import { z } from "zod";
import { Mismatch } from "../src/errors.js";
import { work } from "../src/index.js";
import { durationText } from "../src/job.js";
import { parse, stringify } from "../src/json.js";
import { run } from "../src/testing.js";

test("a work runs with no host", async () => {
  const deposit = work({ name: "deposit", attempts: 2, setup: ({ fee }) => fee }, async (ctx, id, fee) => {
    const { value, version } = await ctx.state("balance");
    ctx.writeStateOnSuccess("balance", 0, { ifVersion: version });
    ctx.writeStateOnSuccess("balance", value + (await ctx.call("price", id)) - fee);
    const sent = { n: 1 };
    ctx.enqueueOnSuccess("receipt", sent, { group: ctx.group });
    sent.n = 2;
    await ctx.startWorkflow("audit", "k", ctx.isLastAttempt);
    ctx.signalWorkflowOnSuccess("audit", "k", "paid");
    await ctx.closeBatch("day");
    ctx.progress(2, "over");
    await assert.rejects(ctx.writeState("balance", 0, { ifVersion: 9 }), { code: "conflict" });
    return 2n ** 70n;
  });
  const surroundings = { settings: { fee: 1 }, state: { balance: 2 }, calls: { price: (n) => n * 2 }, attempt: 2 };
  assert.deepEqual(await run(deposit, 7, surroundings), {
    result: 2n ** 70n,
    state: { balance: 15 },
    jobs: [["receipt", { n: 1 }]],
    workflows: [["audit", "k", true]],
    signals: [["audit", "k", "paid", null]],
    closedBatches: ["day"],
    progress: [[1, "over"]],
  });
});

test("a validator's refusal names the field", async () => {
  const schema = z.object({ card: z.object({ number: z.number().default(4) }) });
  const pay = work({ name: "pay", validate: schema }, (_, { card }) => card.number);
  assert.equal((await run(pay, { card: {} })).result, 4);
  await assert.rejects(run(pay, { card: { number: "secret" } }), { message: /fit: card.number: expected number$/ });
  await assert.rejects(run(work({ name: "big", validate: BigInt }, String), "x"), Mismatch);
});

test("no integer is rounded, and nothing is dropped", () => {
  const text = '[9007199254740991,9007199254740992,-9007199254740993,0.12345678901234566,"\\"12345678901234567"]';
  assert.deepEqual(parse(text).slice(0, 3), [9007199254740991, 9007199254740992n, -9007199254740993n]);
  assert.equal(stringify(parse(text)), text);
  assert.equal(parse(`["${'\\"'.repeat(2_000_000)}",12345678901234567]`)[1], 12345678901234567n);
  for (const value of [NaN, { a: Infinity }, new Map(), [new Set()], [Promise.resolve()], new Date(NaN)]) assert.throws(() => stringify(value), TypeError);
});

test("mistakes are refused where they are made", () => {
  assert.deepEqual(["2h 30m", 250.4, -1, NaN].map(durationText), ["2h 30m", "250ms", "-1ms", "NaNms"]);
  assert.throws(() => work({ name: "a", timeot: "1s" }, String), /unknown option timeot/);
  assert.throws(() => work({ name: "a", priority: 1.5 }, String), /type integer/);
  assert.throws(() => work({}, String), /needs a name/);
});
