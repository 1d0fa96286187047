// The list of jobs.

import { addJob, bulkButton, retryButton } from "./actions.js";
import { getRecords } from "./api.js";
import { h } from "./dom.js";
import { excerpt, number, relative } from "./format.js";
import { PAGE_SIZE, badge, button, code, empty, filters, heading, link, pager, select, table, tabs } from "./widgets.js";

/** @type {JobState[]} */
const STATES = ["scheduled", "ready", "running", "done", "dead", "cancelled"];

/** @type {Page} */
export async function jobs(status, query) {
  const { queue, state, search, before } = query;
  /** @type {Job[]} */
  const found = await getRecords("jobs", { queue, state, search, before, limit: String(PAGE_SIZE + 1) });
  const queues = status.queues.filter(({ name }) => !queue || name === queue);
  const count = (/** @type {JobState} */ of) => queues.reduce((sum, counts) => sum + counts[of], 0);
  /** @param {JobState[]} states @returns {[JobState, number][]} */
  const among = (...states) => states.filter((one) => found.length && (!state || one === state)).map((one) => [one, count(one)]);
  /** @type {[string, Child][]} */
  const states = STATES.map((one) => [one, [one, " ", !search && h("small", {}, number(count(one)))]]);
  const columns = ["Job.lead", "State.state", "Queue", "Payload.wide", "Attempts.number", "When", "Actions.buttons"];
  const body = [
    heading("Jobs",
      bulkButton("Retry", status, query, state ? among("scheduled", "dead", "cancelled") : among("dead")),
      bulkButton("Cancel", status, query, among("scheduled", "ready", "running")),
      button("Add a job", () => addJob(status, queue), { class: "primary" })),
    h("div.toolbar", { key: "toolbar" },
      tabs("jobs", query, "state", [["", "all"], ...states]),
      filters("jobs", query,
        select("queue", query, "Every queue", status.queues.map(({ name }) => name)),
        h("input", { type: "search", name: "search", value: search, placeholder: "Id, payload, key or error", "aria-label": "Search" }),
        h("button", {}, "Search"))),
    h("section.card", {}, found.length ? table(columns, found.slice(0, PAGE_SIZE).map((job) => row(status, job))) : nothing(query)),
    pager("jobs", query, found),
  ];
  return { title: "Jobs", body };
}

/** @param {Job} job */
export const jobBadge = (job) => badge(job.cancelling && job.state === "running" ? "stopping" : job.state);

/** @param {Job} job */
export const progress = ({ progress: reported }) => reported && h("small", {},
  h("progress", { value: reported.fraction, "aria-label": "Progress" }),
  ` ${Math.round(reported.fraction * 100)}% ${reported.message}`);

/** @param {Status} status @param {Job} job */
function row(status, job) {
  const [verb, time] = job.finished_at ? ["ended", job.finished_at] : job.state === "running" ? ["started", job.started_at] : ["due", job.run_at];
  const cells = [
    link(`jobs/${job.id}`, {}, `#${job.id}`),
    jobBadge(job),
    job.queue,
    [
      code(excerpt(job.payload)),
      job.key && h("small", {}, `key ${excerpt(job.key)}`),
      job.error && h("small.error", {}, excerpt(job.error)),
      job.state === "running" && progress(job),
    ],
    String(job.attempts),
    time && [`${verb} `, relative(time)],
    retryButton(status, job),
  ];
  return { key: job.id, cells };
}

/** @param {Values} query */
function nothing({ queue, state, search, before }) {
  if (!queue && !state && !search && !before) {
    return empty("No jobs yet", "Add one here, or with ", code("workrole enqueue QUEUE JSON"), ".");
  }
  const what = [before && "older", state, "jobs", queue && `in ${queue}`, search && `match “${search}”`];
  return empty(`No ${what.filter(Boolean).join(" ")}`, search && "A search tells upper case from lower. ", link("jobs", {}, "Show all jobs"));
}
