// One job: why it is not running, and all that the store has on it.

import { freshButton, jobButtons } from "./actions.js";
import { Refusal, can, get, getRecords, instancePath, segment } from "./api.js";
import { h } from "./dom.js";
import { duration, localised, number, printed, visible } from "./format.js";
import { jobBadge, progress } from "./jobs.js";
import { stream } from "./stream.js";
import { card, errorBlock, facts, heading, hidden, jsonBlock, link, moment, notice, tone } from "./widgets.js";
import { chunking } from "./works.js";

const LATEST_STEPS = 50;

/** @type {Page} */
export async function job(status, _query, id) {
  try {
    return await readable(status, id);
  } catch (error) {
    if (!(error instanceof Refusal) || !/^\d{1,15}$/.test(id)) throw error;
    // A list still has a job whose values cannot be read, as for want of their key.
    /** @type {Job[]} */
    const [listed] = await getRecords("jobs", { before: String(Number(id) + 1), brief: "true", limit: "1" });
    if (listed?.id !== Number(id)) throw error;
    const title = `Job ${listed.id}`;
    const details = facts({ Queue: link("jobs", { queue: listed.queue }, listed.queue), Created: moment(listed.created_at) });
    return { title, body: [heading([title, " ", jobBadge(listed)], jobButtons(listed)), notice("bad", error.message), card("Details", details)] };
  }
}

/** @param {Status} status @param {string} id */
async function readable(status, id) {
  const path = `jobs/${segment(id)}`;
  /** @type {[Job, {why: string}, JobLog[]]} */
  const [shown, { why }, logs] = await Promise.all([getRecords(path), get(`${path}/why`), can("payloads") ? get(`${path}/log`) : []]);
  const { queue, state, started_at, finished_at, error, errors, group, batch, workflow, redacted } = shown;
  const meta = Object.entries(JSON.parse(shown.meta));
  const title = `Job ${shown.id}`;
  const body = [
    heading([title, " ", jobBadge(shown)], jobButtons(shown)),
    h(`p.notice.${tone(state)}`, { id: "why" }, localised(why)),
    h("div.detail", { key: "detail" },
      h("div", {},
        state !== "done" && shown.progress && card("Progress", h("p", {}, progress(shown))),
        card("Payload", redacted ? hidden() : jsonBlock(shown.payload)),
        state === "done" && !redacted && card("Result", jsonBlock(shown.result)),
        await stream(shown),
        shown.steps.length > 0 && savedSteps(shown),
        logs.length > 0 && card("Log, latest run first", h("ol.timeline", {}, logs.map(log).toReversed())),
        error && error !== errors.at(-1)?.error && card("Error", errorBlock(error)),
        errors.length > 0 && card("Failed attempts, latest first", h("ol.timeline", {}, errors.map(attempt).toReversed()))),
      card("Details", facts({
        Queue: link("jobs", { queue }, queue),
        Workflow: workflow && link(instancePath(workflow), {}, `${workflow.name} ${visible(workflow.key)}`),
        Key: shown.key && visible(shown.key),
        Group: group && link("jobs", { queue, group }, visible(group)),
        Batch: batch && link("jobs", { batch }, visible(batch)),
        Meta: meta.length > 0 && meta.map(([name, value]) => h("div", {}, `${name}=${value}`)),
        "Runs in": chunking(status.works.find(({ name }) => name === queue)),
        "Priority in the queue": String(shown.priority),
        Attempts: String(shown.attempts),
        Interruptions: shown.interruptions > 0 && String(shown.interruptions),
        Created: moment(shown.created_at),
        Due: !finished_at && moment(shown.run_at),
        "Held until": moment(shown.held_until),
        Expires: !finished_at && moment(shown.expires_at),
        Started: moment(started_at),
        Finished: moment(finished_at),
        "Cancelled by": shown.cancelled_by,
        "Last run took": state === "done" && started_at && finished_at && duration(Date.parse(finished_at) - Date.parse(started_at)),
      }))),
  ];
  return { title, body };
}

/** @param {Job["steps"][number]} step */
const savedStep = ({ name, at }) =>
  h("li.good", { key: name }, h("header", {}, h("strong", {}, name), h("span.when", {}, moment(at))));

/** @param {Job} shown */
function savedSteps(shown) {
  const { steps, queue, workflow } = shown;
  return card("Saved steps, which a retry does not run again",
    steps.length > LATEST_STEPS && h("small", {}, `The latest ${LATEST_STEPS} of ${number(steps.length)}.`),
    h("ol.timeline", {}, steps.slice(-LATEST_STEPS).map(savedStep)),
    // An instance is forked instead.
    workflow?.name !== queue && h("p", {}, freshButton(shown)));
}

/** @param {Job["errors"][number]} failure @param {number} index */
const attempt = (failure, index) => h("li.bad", { key: index },
  h("header", {}, h("strong", {}, `Attempt ${failure.attempt}`), h("span.when", {}, moment(failure.at))),
  errorBlock(failure.error));

/** Only the time that a line starts with is made local; any other is the job's own text. @param {string} text */
const withLocalTimes = (text) => text.split(/^([\d:.T-]{23}Z)(?= [A-Z]{4})/m).map((part, index) => (index % 2 ? localised(part) : part));

/** @param {JobLog} run @param {number} index */
const log = (run, index) => h("li.plain", { key: index },
  h("header", {}, h("strong", {}, `Attempt ${run.attempt}`), run.cut && h("small", {}, "without its start"), h("span.when", {}, moment(run.at))),
  h("pre.log", { tabindex: 0 }, h("span", {}, withLocalTimes(printed(run.text)))),
  h("small.resume", {}, "It holds still while you read. Scroll to its end for new lines."));
