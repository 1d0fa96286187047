// The works and workflows of `durable.rs`, in TypeScript's package.

import fs from "node:fs";
import { setTimeout } from "node:timers/promises";
import { Permanent, serve, work, workflow } from "workrole";

const retries = { attempts: 3, backoff: "10ms" };
const defined = (name, code) => workflow({ name, ...retries }, code);
const ran = (ctx, what) => ctx.enqueue("ran", what);
const undo = (payload) => ({ queue: "undo", payload });

function act(flow, name, options) {
  const code = async () => {
    await ran(flow.context, name);
    return name.toUpperCase();
  };
  return flow.step(name, code, { compensate: undo, ...options });
}

function integer(data) {
  if (!Number.isInteger(data)) throw new TypeError("expected an integer");
  return data;
}

const double = work({ name: "double", ...retries }, (_, n) => {
  if (n < 0) throw new Permanent("negative");
  return 2 * n;
});

const resumable = work({ name: "resumable", ...retries }, async (ctx) => {
  const a = await ctx.step("a", () => ran(ctx, "a").then(() => 1));
  const b = await ctx.step("b", async () => {
    await ran(ctx, "b");
    if (ctx.attempt === 1) throw new Error("not yet");
    return 2;
  });
  return a + b;
});

const kid = defined("kid", (flow, n) => flow.step("add", () => n + 1));

const basics = defined("basics", async (flow, n) => {
  flow.notify("notices", "ada");
  const a = await act(flow, "a");
  await flow.sleep("nap", "10ms");
  await flow.sleepUntil("then", new Date("1970-01-02"));
  const d = await flow.call("d", double, n);
  await flow.enqueue("tell", "ran", "told");
  const c = await flow.child("c", kid, `${flow.key}-kid`, d);
  const b = await flow.batch("b", [{ queue: double, payload: 1 }, { queue: double, payload: -1 }]);
  return [a, d, c, b.done, b.dead, await flow.signal("go", { validate: integer })];
});

const timed = defined("timed", async (flow, policy) => {
  await act(flow, "a");
  const deadline = policy === "remind" ? "1h" : undefined;
  return flow.signal("go", { timeout: "100ms", onTimeout: policy, reminder: { queue: "nudge" }, deadline });
});

const undone = defined("undone", async (flow) => {
  await act(flow, "a");
  await flow.call("d", double, 2, { compensate: undo });
  await flow.signal("go", { compensate: undo });
  await flow.step("boom", () => Promise.reject(new Permanent("boom")));
});

const flaky = defined("flaky", async (flow) => {
  try {
    return await flow.step("try", () => ran(flow.context, "try").then(() => Promise.reject(new Error("no luck"))));
  } catch (error) {
    return error.message;
  }
});

const branches = defined("branches", async (flow) => {
  const order = [];
  const waiting = (i) => async (branch) => {
    const value = await branch.signal(`s${i}`);
    order.push(i);
    return value;
  };
  const results = await flow.all("set", [waiting(0), waiting(1)]);
  const [i, v] = await flow.first("race", [() => flow.call("never", "nobody"), () => flow.signal("fast")]);
  await flow.signal("end");
  return [results, order, i, v];
});

const again = defined("again", async (flow, n) => {
  await flow.step("n", async () => void (await ran(flow.context, String(n))));
  return n < 3 ? flow.restart(n + 1) : n;
});

const hasty = defined("hasty", (flow) => flow.batch("b", [{ queue: double, payload: -1 }, { queue: "nobody" }], { failFast: true }));

const changing = defined("changing", async (flow) => {
  const version = fs.readFileSync("version", "utf8");
  if (version === "inserted" || (version === "patched" && (await flow.patched("p")))) await act(flow, "x");
  if (version === "renamed") await act(flow, "b");
  else if (version === "was") await act(flow, "b", { was: "a" });
  else await act(flow, "a");
  await flow.signal("go");
  await act(flow, "z");
  return version;
});

const mistakes = {
  nested: (flow) => flow.step("outer", () => flow.step("inner", () => {})),
  together: (flow) => Promise.all(["a", "b"].map((name) => flow.step(name, () => setTimeout(50)))),
  "not-json": (flow) => flow.step("odd", () => NaN),
  swallow: (flow) => flow.signal("go").catch(() => ran(flow.context, "swallowed")),
};
const careless = defined("careless", (flow, how) => mistakes[how](flow).then(() => "ok"));

const long = defined("long", async (flow, { op, n }) => {
  for (let i = 0; i < n; i++) {
    if (op === "step") await flow.step("s", () => i);
    else if (op === "call") await flow.call("c", double, i);
    else await flow.signal("s");
  }
  return n;
});

serve([double, resumable, kid, basics, timed, undone, flaky, branches, again, hasty, changing, careless, long]);
