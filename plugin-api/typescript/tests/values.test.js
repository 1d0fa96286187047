import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { z } from "zod";
import { Client, Later, Permanent, work } from "../src/index.js";
import { failedEnd } from "../src/outcomes.js";
import { run } from "../src/testing.js";

const echo = work({ name: "echo" }, (_, payload) => payload);
const byHand = ({ people }) => assert.fail(`people has ${JSON.stringify(people)}`);
const how = (...errors) => failedEnd(new AggregateError(errors)).how;

/** Draws values from a seed, each with a schema that describes it. */
function drawing(seed) {
  const below = (limit) => Math.floor(((seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647) * limit);
  const pick = (choices) => choices[below(choices.length)];
  const some = (make) => Array.from({ length: below(4) }, make);
  const text = () => some(() => pick(["a", "é", "😀", '"', "\\", "\0", "\n", "12345678901234567", "null"])).join("");
  // After a key with a backslash, `JSON.parse` of Node.js 24.16 can mistake another escaped key for that one.
  const key = () => pick(["id", "", "0", "toJSON", "constructor", "then", text().replaceAll("\\", "/")]);
  const number = () => pick([0, -1, 0.1, 2 ** 53 - 1, 2 ** 53, -(2 ** 60), 1e20, 1e21, 5e-324, 1.7e308, below(1e9) / 7]);
  const scalars = [
    [z.null(), () => null],
    [z.boolean(), () => pick([true, false])],
    [z.string(), text],
    [z.number(), number],
    [z.bigint(), () => pick([1n, -1n]) * (2n ** BigInt(53 + below(100)) + BigInt(below(9)))],
  ];
  const type = (depth) => {
    if (depth === 0) return pick(scalars);
    const [[one, first], [other, second]] = [type(depth - 1), type(below(depth))];
    return pick([
      [z.array(one), () => some(first)],
      [z.tuple([one, other]), () => [first(), second()]],
      [z.object({ one, other }), () => ({ one: first(), other: second() })],
      [z.any(), () => Object.fromEntries(some(() => [key(), first()]))],
      [z.union([one, other]), () => pick([first, second])()],
    ]);
  };
  const [schema, draw] = type(below(5));
  return { schema, value: draw(), pick };
}

class Secretive {
  #hidden = 1;
  shown = 2;
  get hidden() {
    return this.#hidden;
  }
}
const cycle = {};
cycle.again = [cycle];
const LOST = [
  NaN, -Infinity, new Date(NaN), new Map([[1, 2]]), new Set([1]), new WeakMap(), Promise.resolve(1), new Error("e"), /a/,
  new ArrayBuffer(1), new Uint8Array(1), new DataView(new ArrayBuffer(1)), new Blob(["a"]), new Headers({ a: "b" }),
  new URLSearchParams("a=b"), new FormData(), new Response("a"), [1].values(), (function* () {})(), String, Symbol("s"),
  new Secretive(), Object.create({ inherited: 1 }), runInNewContext("new Map([[1, 2]])"), cycle,
];

test("a value arrives, and comes back, as it was sent", async () => {
  for (let seed = 1; seed <= 500; seed++) {
    const { schema, value } = drawing(seed * 7919);
    const checked = work({ name: "checked", validate: schema }, (_, payload) => payload);
    assert.deepEqual((await run(checked, value)).result, value, `seed ${seed}`);
  }
});

test("so it does through a host", async () => {
  const values = Array.from({ length: 500 }, (_, seed) => drawing((seed + 1) * 7919).value);
  assert.deepEqual(await new Client(process.env.HOST_URL).call("echo", values), values);
});

test("what would be lost is refused, wherever it stands and by every road", async () => {
  const client = new Client(process.env.HOST_URL);
  for (const [seed, lost] of LOST.entries()) {
    const { value, pick } = drawing((seed + 1) * 7919);
    const spoilt = pick([[value, lost], { value, lost }, [{ deep: [lost] }]]);
    await assert.rejects(run(echo, spoilt), TypeError, `number ${seed}`);
    await assert.rejects(client.enqueue("lost", spoilt), TypeError);
    await assert.rejects(run(work({ name: "result" }, () => spoilt)), TypeError);
    await assert.rejects(run(work({ name: "follow-up" }, (ctx) => ctx.enqueueOnSuccess("q", spoilt))), TypeError);
    await assert.rejects(run(work({ name: "state" }, (ctx) => ctx.writeState("k", spoilt))), TypeError);
  }
  await assert.rejects(client.enqueue("lost", [1, undefined]), /would arrive as `null`/);
  assert.deepEqual((await run(work({ name: "steps" }, () => [undefined]))).result, [null]);
});

test("data classes, other realms and toJSON are written", async (t) => {
  class Point {
    x = 1;
  }
  const sent = [new Point(), runInNewContext("({ a: [1] })"), new Date(0), { gone: undefined }];
  assert.deepEqual((await run(echo, sent)).result, [{ x: 1 }, { a: [1] }, "1970-01-01T00:00:00.000Z", {}]);
  // oxlint-disable-next-line no-extend-native -- As many applications do.
  BigInt.prototype.toJSON = () => "text";
  t.after(() => delete BigInt.prototype.toJSON);
  assert.equal((await run(echo, 2n ** 70n)).result, 2n ** 70n);
});

test("a payload that does not fit is retried, and its error quotes no data", async () => {
  const schema = z.object({ people: z.record(z.string(), z.array(z.object({ age: z.number() }))) });
  const payload = { people: { "ada@example.com": [{ age: "hunter2" }] } };
  for (const [validate, error] of [
    [schema, "people.*.0.age: expected number"],
    [(it) => schema.parse(it), "*.*.0.*: expected number"],
    [byHand, 'people has {"…":[{"…":"…"}]}'],
    [(it) => JSON.parse(it.people["ada@example.com"][0].age), "SyntaxError"],
  ]) {
    const end = await run(work({ name: "w", validate }, String), payload).catch(failedEnd);
    assert.deepEqual(end, { how: "failed", error: `the payload does not fit: ${error}` });
  }
});

test("an error keeps its cause, and its kind inside an AggregateError", () => {
  assert.match(failedEnd(new Permanent("cannot parse", { cause: new RangeError("page") })).error, /^cannot parse\ncaused by: RangeError: page\n +at /);
  assert.match(failedEnd(new Permanent()).error, /values\.test\.js/);
  const [never, later] = [new Permanent("no"), new Later("1h")];
  assert.deepEqual([how(never, never), how(never, later), how(never, new Error("e")), how()], ["permanent", "later", "failed", "failed"]);
});

test("require and import load one package", () => {
  const program = `const required = require("workrole");
    import("workrole").then(({ Permanent }) => console.log(Permanent === required.Permanent, typeof require("workrole/testing").run));`;
  // Node.js before 20.19 cannot require an ES module, and neither can Jest.
  const flags = process.features.require_module ? ["--no-experimental-require-module"] : [];
  assert.equal(execFileSync(process.execPath, [...flags, "-e", program], { cwd: new URL("..", import.meta.url) }).toString(), "true function\n");
});

test("an answer with no content is no error", async () => {
  assert.equal(await new Client(process.env.HOST_URL).request("POST", "queues/nothing/claim", { wait: "0s" }), undefined);
});
