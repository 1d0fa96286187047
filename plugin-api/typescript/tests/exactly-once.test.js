/* oxlint-disable consistent-function-scoping -- A test keeps its helpers beside it. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import pg from "pg";
import { Client } from "../src/index.js";
import { Step } from "../src/steps.js";
import { LIBRARIES } from "./libraries.js";
import { PACKAGE, Site, until } from "./site.js";

const url = process.env.DATABASE_URL;

test("a step in the application's transaction takes effect once, whatever fails", async (t) => {
  const command = `command = ['${process.execPath}', '${join(PACKAGE, "tests/exactly-once.js")}']`;
  const site = new Site(t, {
    "workrole.toml": `store = '${url}'\nschema = 'once'\n[plugin.pay]\n${command}\nstart_timeout = '1m'\nenv.DATABASE_URL = '${url}'`,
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
