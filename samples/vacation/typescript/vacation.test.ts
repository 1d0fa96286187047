import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { TestHost } from "workrole/testing";
import { notice, release, vacation } from "./vacation.js";

async function ask(t: TestContext, wait: string, on_timeout: "terminate" | "continue" | "remind") {
  const host = await TestHost.create([vacation, release, notice]);
  t.after(() => host.close());
  await host.start(vacation, "ada-july", { employee: "ada", wait, on_timeout });
  return host;
}

const decide = (host: TestHost, approved: boolean) => host.signal(vacation, "ada-july", "decision", { approved });
const calendar = (host: TestHost) => host.state("calendar/ada-july");
const told = async (host: TestHost) => (await host.enqueued(notice)).map((it) => it.subject.replace("vacation ada-july: ", ""));

test("an approval books the days, and the employee hears of each step", async (t) => {
  const host = await ask(t, "3 days", "terminate");
  await host.advance("2 days");
  assert.equal(await calendar(host), "reserved");
  assert.deepEqual((await decide(host, true)).result, { approved: true, answered: true });
  assert.equal(await calendar(host), "booked");
  assert.deepEqual(await told(host), ["reserve done", "decision waiting", "decision done", "book done", "done"]);
});

test("terminate undoes the reservation", async (t) => {
  const host = await ask(t, "3 days", "terminate");
  await host.advance("3 days");
  assert.equal((await host.workflow(vacation, "ada-july")).state, "timed-out");
  assert.equal(await calendar(host), "free");
});

test("continue goes on without a decision", async (t) => {
  const host = await ask(t, "3 days", "continue");
  await host.advance("3 days");
  assert.deepEqual((await host.workflow(vacation, "ada-july")).result, { approved: false, answered: false });
});

test("remind keeps waiting", async (t) => {
  const host = await ask(t, "1 day", "remind");
  await host.advance("3 days");
  assert.deepEqual((await told(host)).slice(2), Array(3).fill("decision reminded"));
  assert.deepEqual((await decide(host, false)).result, { approved: false, answered: true });
});
