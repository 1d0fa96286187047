// What `tsc` must accept, and what it must reject. Nothing runs this.

import { drizzle } from "drizzle-orm/node-postgres";
import type { Kysely } from "kysely";
import type pg from "pg";
import type postgres from "postgres";
import { z } from "zod";
import { Client, type DeadJob, type EndedBatch, type Notice, Queue, type Work, oneTime, serve, transaction, work, workflow } from "../src/api.js";
import { TestHost, run } from "../src/testing-api.js";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
const is = <Expected>() => <Got>(_got: Got, ..._same: Same<Expected, Got> extends true ? [] : [never]) => {};

interface Review {
  id: number;
  text: string;
}
const classify = work({ name: "classify" }, async (_, review: Review) => review.text);
const dated = work({ name: "dated" }, () => ({ at: new Date(), n: 1n, maybe: [1].find(Boolean) }));
const parsed = work({ name: "parsed", validate: z.object({ n: z.string().transform(Number) }) }, (_, { n }) => n);
const checked = work({ name: "checked", validate: (it) => Number(it), setup: () => "state" }, (_, n, state) => state.repeat(n));
const release = work({ name: "release" }, (_ctx, _hold: number) => {});
const summary = work({ name: "summary" }, (_, ended: EndedBatch<string>) => ended.data.repeat(ended.done));
const unship = work({ name: "unship" }, (_, dead: DeadJob<Review>) => dead.payload.id);
const tell = work({ name: "tell" }, (_, notice: Notice) => notice.subject);
const explicit: Work = work<Review>({ name: "explicit" }, (_, review) => review.id);
const remote = new Queue<Review, string>("classify");
const review = { id: 1, text: "fine" };
const client = new Client();

is<string>()(await client.call(classify, review));
is<string>()(await client.call(remote, review, { timeout: "1s" }));
is<number>()(await client.call(parsed, { n: "1" }));
is<string>()(await client.call(checked, 1));
is<{ at: string; n: number | bigint; maybe: number | undefined }>()(await client.call(dated));
is<boolean>()(await client.call<boolean>("by-name", 1));
is<unknown>()(await client.call("by-name"));
await client.closeBatch("day", summary, "ada");
await client.enqueueMany([{ queue: classify, payload: review, delay: "1h" }]);
// @ts-expect-error A misspelt queue.
await client.enqueue(clasify, review);
// @ts-expect-error A wrong payload.
await client.enqueue(classify, { id: "1", text: "fine" });
// @ts-expect-error A missing one.
await client.enqueue(remote);
// @ts-expect-error What the schema gives is not what it takes.
await client.enqueue(parsed, { n: 1 });
// @ts-expect-error A wrong result.
export const wrong: number = await client.call(classify, review);
// @ts-expect-error The same, asked for.
await client.call<number>(classify, review);
// @ts-expect-error A function is no work.
await client.enqueue(Math.sqrt, 1);
// @ts-expect-error The last job takes other data.
await client.closeBatch("day", summary, 1);
// @ts-expect-error One of many.
await client.enqueueMany([{ queue: classify, payload: 1 }]);
// @ts-expect-error One of many, left out.
await client.enqueueMany([{ queue: classify }]);
await client.enqueueMany([{ queue: dated }, { queue: "by-name" }]);

const inJob = work({ name: "in-job" }, async (ctx) => {
  is<Date>()(await ctx.step("now", () => new Date()));
  is<string>()(await ctx.call(classify, review));
  // @ts-expect-error A wrong payload.
  ctx.enqueueOnSuccess(classify, 1);
});

const kid = workflow({ name: "kid" }, async (flow, n: number) => (n < 3 ? flow.restart(n + 1) : n));
const refund = workflow({ name: "refund" }, async (flow, customer: string) => {
  flow.notify(tell, customer);
  const hold = await flow.step("hold", async () => 41, { compensate: (held) => ({ queue: release, payload: held }) });
  is<number>()(hold);
  is<Review>()(await flow.step<Review>("named", async () => review));
  is<[unknown, number]>()(await flow.all("by-name", [() => flow.call("a", "fee", hold), () => flow.call<number>("b", "tax", hold)]));
  await flow.step("by-name", () => "held", { compensate: (payload) => ({ queue: "release-funds", payload }) });
  is<void>()(await flow.step("nothing", async () => {}));
  is<{ at: Date; url: string }>()(await flow.step("kept", () => ({ at: new Date(), url: new URL("a:b") })));
  is<number | null>()(await flow.step("maybe", () => [1].find(Boolean)));
  is<URL>()(await flow.step("read", () => "a:b", { validate: (it) => new URL(String(it)) }));
  is<boolean>()(await flow.signal<boolean>("sure", { timeout: "1d", onTimeout: "remind", reminder: { queue: "nudge" } }));
  is<boolean | undefined>()(await flow.signal<boolean>("approval", { timeout: "3 days", onTimeout: "continue" }));
  is<number>()(await flow.signal("count", { validate: z.number() }));
  is<string>()(await flow.call("label", classify, review, { priority: 1, compensate: (label) => ({ queue: release, payload: label.length }) }));
  is<string | undefined>()(await flow.call("label", classify, review, { timeout: "1s", onTimeout: "continue" }));
  is<number>()(await flow.child("kid", kid, flow.key, 1, { detached: true }));
  is<number>()((await flow.batch("many", [review].map((payload) => ({ queue: classify, payload })), { failFast: true })).dead);
  is<[string, number]>()(await flow.all("both", [(branch) => branch.call("a", classify, review), (branch) => branch.step("b", () => hold)]));
  is<string[]>()(await flow.all("each", [review].map((it) => () => flow.call("a", classify, it))));
  const winner = await flow.first("race", [(branch) => branch.sleep("limit", "1h"), (branch) => branch.call("a", classify, review)]);
  if (winner[0] === 1) is<string>()(winner[1]);
  // @ts-expect-error A wrong result.
  const text: string = await flow.step("hold", () => 41);
  // @ts-expect-error A wrong payload of a compensation.
  await flow.step("hold", () => text, { compensate: (held) => ({ queue: release, payload: held }) });
  // @ts-expect-error A compensation with none.
  await flow.step("hold", () => 41, { compensate: () => ({ queue: release }) });
  // @ts-expect-error A wrong payload.
  await flow.call("label", classify, 1);
  // @ts-expect-error A wrong input.
  await flow.child("kid", kid, "k", "1");
  // @ts-expect-error A wrong input of its own.
  await flow.restart(1);
  // @ts-expect-error A promise is no step.
  await flow.step("eager", Promise.resolve(1));
  // @ts-expect-error A workflow has no one outcome.
  flow.context.enqueueOnSuccess("q");
  return hold > 0;
});
await client.startWorkflow(refund, "k", "ada");
// @ts-expect-error A wrong input.
await client.startWorkflow(refund, "k", 1);
serve([classify, unship, explicit, inJob, refund, oneTime({ name: "once" }, () => {})], { around: [(_, next) => next()], onFailure: (it) => it.kind });

await using host = await TestHost.create([refund]);
is<boolean | null | undefined>()((await host.start(refund, "k", "ada")).result);
is<Review[]>()(await host.enqueued(classify));
is<string>()((await run(classify, review)).result);
await run(dated);
await run(explicit, review, { attempt: 2 });
// @ts-expect-error A wrong payload.
await run(classify, 1);
// @ts-expect-error A missing one.
await run(classify);

declare const libraries: { client: pg.PoolClient; sql: postgres.Sql; kysely: Kysely<{}> };
transaction(libraries.client);
await libraries.sql.begin((sql) => transaction(sql).enqueue(classify, review));
await libraries.kysely.transaction().execute((trx) => transaction(trx).enqueue(classify, review));
await drizzle(libraries.client).transaction((tx) => transaction(tx).enqueue(classify, review));
// @ts-expect-error It is not in a transaction.
transaction(libraries.kysely);

const embed = work({ name: "embed", chunk: 64, chunkWait: "200ms" }, async (_ctx, texts: string[]) =>
  texts.map((text) => (text ? [text.length] : new Error("it is empty"))),
);
is<number[]>()(await host.call(embed, "one text"));
is<(number[] | Error)[]>()((await run(embed, ["one text"])).result);
const lengths = work({ name: "lengths", chunk: 8 }, (_ctx, texts: string[]) => texts.map(async (text) => text.length));
is<number>()(await host.call(lengths, "one text"));
// @ts-expect-error A wrong payload among them.
await run(embed, [1]);
// @ts-expect-error A sender gives one payload.
await host.call(embed, ["one text"]);
// @ts-expect-error It gives an outcome for each.
work({ name: "embed", chunk: 64 }, (_ctx, texts: string[]) => texts.length);
