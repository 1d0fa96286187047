// One job: why it is not running, and all that the store has on it.

import { cancelButton, retryButton } from "./actions.js";
import { get, getRecords } from "./api.js";
import { h } from "./dom.js";
import { duration } from "./format.js";
import { jobBadge, progress } from "./jobs.js";
import { card, errorBlock, facts, heading, jsonBlock, link, moment, tone } from "./widgets.js";

/** @type {Page} */
export async function job(status, _query, id) {
  const path = `jobs/${encodeURIComponent(id)}`;
  /** @type {[Job, {why: string}]} */
  const [shown, { why }] = await Promise.all([getRecords(path), get(`${path}/why`)]);
  const { queue, state, started_at, finished_at, error, errors } = shown;
  const work = status.works.find(({ name }) => name === queue);
  const title = `Job ${shown.id}`;
  const body = [
    heading([title, " ", jobBadge(shown)], retryButton(status, shown), cancelButton(status, shown)),
    h(`p.notice.${tone(state)}`, { id: "why" }, why),
    h("div.detail", { key: "detail" },
      h("div", {},
        state !== "done" && shown.progress && card("Progress", h("p", {}, progress(shown))),
        card("Payload", jsonBlock(shown.payload)),
        state === "done" && card("Result", jsonBlock(shown.result)),
        error && error !== errors.at(-1)?.error && card("Error", errorBlock(error)),
        errors.length > 0 && card("Failed attempts, latest first", h("ol.timeline", {}, errors.map(attempt).toReversed()))),
      card("Details", facts({
        Queue: link("jobs", { queue }, queue),
        Workflow: work?.kind === "workflow" && link("workflows", { name: queue }, "Show its instances"),
        Key: shown.key,
        "Priority in the queue": String(shown.priority),
        Attempts: String(shown.attempts),
        Interruptions: shown.interruptions > 0 && String(shown.interruptions),
        Created: moment(shown.created_at),
        Due: !finished_at && moment(shown.run_at),
        Started: moment(started_at),
        Finished: moment(finished_at),
        "Last run took": state === "done" && started_at && finished_at && duration(Date.parse(finished_at) - Date.parse(started_at)),
      }))),
  ];
  return { title, body };
}

/** @param {Job["errors"][number]} failure @param {number} index */
const attempt = (failure, index) => h("li.bad", { key: index },
  h("header", {}, h("strong", {}, `Attempt ${failure.attempt}`), h("span.when", {}, moment(failure.at))),
  errorBlock(failure.error));
