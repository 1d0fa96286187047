// A plugin whose steps write in the application's transaction, through each library, with a fault at each place.

import fs from "node:fs";
import { serve, work, workflow } from "../src/index.js";
import { LIBRARIES } from "./libraries.js";

const pools = {};

async function pay(steps, { library, fault, label }) {
  const { begin, sql } = (pools[library] ??= LIBRARIES[library](process.env.DATABASE_URL));
  const strikes = (place) => fault === place && !fs.existsSync(label) && (fs.writeFileSync(label, ""), true);
  const paid = await begin(async (tx) => {
    const insert = async () => {
      await sql(tx, `INSERT INTO payments VALUES ('${label}')`);
      if (strikes("in-step")) throw new Error("it has written, and fails");
      return new Date(7);
    };
    // What is caught inside the transaction must not let half a step commit.
    const result = await steps.step("pay", insert, { transaction: tx }).catch(() => undefined);
    if (strikes("before-commit")) throw new Error("the commit fails");
    if (strikes("killed-before-commit")) process.kill(process.pid, "SIGKILL");
    return result;
  });
  if (strikes("after-commit")) throw new Error("the commit's answer is lost");
  if (strikes("killed-after-commit")) process.kill(process.pid, "SIGKILL");
  return paid.getTime();
}

serve([work({ name: "job", backoff: "10ms" }, pay), workflow({ name: "flow", backoff: "10ms" }, pay)]);
