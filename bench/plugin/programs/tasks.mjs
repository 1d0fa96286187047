// The benchmark's no-op and its workflows, in TypeScript's package.
import { serve, work, workflow } from "../../../plugin-api/typescript/src/index.js";

const repeating = (name, once) =>
  workflow({ name }, async (flow, count) => {
    for (let n = 0; n < count; n++) await once(flow);
    return count;
  });

serve([
  work({ name: "bench0-noop" }, async () => {}),
  repeating("bench0-steps", (flow) => flow.step("nothing", () => {})),
  repeating("bench0-calls", (flow) => flow.call("nothing", "bench0-noop", null)),
  repeating("bench0-signals", (flow) => flow.signal("go")),
]);
