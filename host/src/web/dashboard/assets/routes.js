// Which page an address names, and what stands in its place if the host refuses.

import { pauseButton } from "./actions.js";
import { Refusal, get, identify } from "./api.js";
import { audit } from "./audit.js";
import { batches } from "./batches.js";
import { byId, h } from "./dom.js";
import { setNow } from "./format.js";
import { groups } from "./groups.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { overview } from "./overview.js";
import { lastSeen } from "./places.js";
import { schedules } from "./schedules.js";
import { empty, notice } from "./widgets.js";
import { workflow } from "./workflow.js";
import { workflows } from "./workflows.js";

/** @type {[RegExp, Page][]} */
const ROUTES = [
  [/^$/, overview],
  [/^jobs$/, jobs],
  [/^jobs\/([^/]+)$/, job],
  [/^queues\/([^/]+)$/, groups],
  [/^batches$/, batches],
  [/^schedules$/, schedules],
  [/^workflows$/, workflows],
  [/^workflows\/([^/]+)\/(.+)$/, workflow],
  [/^audit$/, audit],
];

/** @param {string} path @param {Values} query @param {(status: Status) => void} onStatus @returns {ReturnType<Page>} */
export async function load(path, query, onStatus) {
  try {
    const { who, expires_at } = await identify();
    byId("sign-out").hidden = !expires_at;
    byId("sign-out").title = `Signed in as ${who}`;
    /** @type {Status} */
    const status = await get("status");
    setNow(status.now);
    onStatus(status);
    for (const [pattern, page] of ROUTES) {
      const parts = pattern.exec(path)?.slice(1).map((part) => decodeURIComponent(part).replace("\x7f", ""));
      if (!parts) continue;
      const { title, body } = await page(status, query, ...parts);
      const paused = status.paused && notice("warn", "Everything is paused: no host starts any work. ", pauseButton(true));
      return { title, body: [h("div", { key: "paused" }, paused), body] };
    }
    throw new Refusal("There is no such page.");
  } catch (error) {
    if (!(error instanceof Refusal || error instanceof URIError)) throw error;
    const list = path.match(/^(jobs|workflows)(?=\/)/)?.[0];
    // If it is the filter that was refused, the way back is the same page without it.
    const back = h("a", { href: list ? lastSeen(list) : `#/${Object.keys(query).length ? path : ""}` }, "Go back");
    return { title: "Nothing to show", body: empty("Nothing to show", error.message, " ", back) };
  }
}
