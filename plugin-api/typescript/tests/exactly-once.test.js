/* oxlint-disable consistent-function-scoping -- A test keeps its helpers beside it. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import pg from "pg";
import { Client } from "../src/index.js";
import { asOutage } from "../src/outages.js";
import { Step } from "../src/steps.js";
import { LIBRARIES } from "./libraries.js";
import { PACKAGE, Site, until } from "./site.js";

const url = process.env.DATABASE_URL;

test("a step in the application's transaction takes effect once, whatever fails", async (t) => {
  const command = `command = ['${process.execPath}', '${join(PACKAGE, "tests/exactly-once.js")}']`;
  const site = new Site(t, {
    "workrole.toml": `store = '${url}'\nschema = 'once'\n[plugin.pay]\n${command}\nenv.DATABASE_URL = '${url}'`,
  });
  const [client, database] = [new Client(url, { schema: "once" }), new pg.Pool({ connectionString: url })];
  t.after(() => Promise.all([client.close(), database.end()]));
  await database.query("CREATE TABLE payments (label text)");
  site.host();

  const labels = [];
  const ended = (read) => until(() => read().then((it) => ["done", "dead", "failed"].includes(it.state) && it));
  const pay = async (kind, library, fault) => {
    const order = { library, fault, label: `${kind} ${library} ${fault}` };
    labels.push(order.label);
    const id = kind === "job" ? (await client.enqueue("job", order)).id : await client.startWorkflow("flow", order.label, order);
    const { result, error } = await ended(() => (kind === "job" ? client.job(id) : client.workflow("flow", order.label)));
    assert.equal(result, 7, `${order.label}: ${error}`);
  };
  for (const kind of ["job", "flow"]) {
    for (const fault of ["none", "in-step", "before-commit", "after-commit"]) {
      await Promise.all(Object.keys(LIBRARIES).map((library) => pay(kind, library, fault)));
    }
    for (const fault of ["killed-before-commit", "killed-after-commit"]) await pay(kind, "node-postgres", fault);
  }
  const { rows } = await database.query("SELECT label FROM payments");
  assert.deepEqual(rows.map((row) => row.label).toSorted(), labels.toSorted());
});

test("a run that has been overtaken is put off, whichever library wraps the error", async (t) => {
  const database = new pg.Pool({ connectionString: url });
  t.after(() => database.end());
  await database.query(`CREATE SCHEMA overtaken;
    CREATE FUNCTION overtaken.save_step(text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE SQLSTATE 'WR001'; END $$`);
  for (const [name, connect] of Object.entries(LIBRARIES)) {
    const { begin, end } = connect(url);
    t.after(end);
    const saved = begin((transaction) => new Step("s", String, { transaction }).save({ ticket: "t", schema: "overtaken" }));
    await assert.rejects(saved, { delay: "0ms" }, name);
  }
});

test("each library's error of a refused or lost connection is an outage, and that of a mistake is not", async (t) => {
  const [rude, gone] = [createServer((socket) => socket.resetAndDestroy()), createServer()];
  const urlOf = async (server) => (await once(server.listen(0, "127.0.0.1"), "listening"), `postgres://ada@127.0.0.1:${server.address().port}/shop`);
  const cases = [[await urlOf(rude), true], [await urlOf(gone), true], [url, false]];
  gone.close();
  t.after(() => rude.close());
  for (const [name, connect] of Object.entries(LIBRARIES)) {
    for (const [address, isOutage] of cases) {
      const { begin, sql, end } = connect(address);
      const error = await begin((tx) => sql(tx, "SELECT FROM nowhere")).catch((it) => it);
      await end();
      assert.equal(Boolean(asOutage(error)), isOutage, `${name} at ${address}: ${error}`);
    }
  }
  // These two have no code.
  const silent = createServer((socket) => socket.resume());
  const closing = createServer((socket) => socket.resume().end());
  for (const server of [silent, closing]) {
    t.after(() => server.close());
    const pool = new pg.Pool({ connectionString: await urlOf(server), connectionTimeoutMillis: 200 });
    await assert.rejects(pool.connect(), (error) => Boolean(asOutage(error)));
  }
});
