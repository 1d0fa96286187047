// A plugin that takes the cases of `tests/tests/languages/roads.json` down each of this package's roads.

import { readFile } from "node:fs/promises";
import pg from "pg";
import { Client, Later, serve, transaction, work } from "../src/index.js";

const road = work({ name: "road", attempts: 1, timeout: "1 month" }, async (ctx, order) => {
  const connection = new pg.Client({ connectionString: order.store });
  await connection.connect();
  const roads = { client: new Client(order.url), transaction: transaction(connection), context: ctx };
  const jobs = JSON.parse(await readFile(order.jobs, "utf8"));
  const answers = [];
  for (const { queue, payload, on_duplicate: onDuplicate, keep_key: keepKey, ...options } of jobs) {
    const sent = roads[order.road].enqueue(queue, payload, { onDuplicate, keepKey, ...options });
    answers.push(await sent.then(({ id }) => id, String));
  }
  await connection.end();
  return answers;
});

const later = work({ name: "later", attempts: 1 }, (_, delays) => {
  throw new AggregateError(delays.map((delay) => new Later(delay)));
});

const call = work({ name: "call", attempts: 1 }, (ctx, timeout) => ctx.call("nobody", null, { timeout }));

serve([road, later, call]);
