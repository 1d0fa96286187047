// The list of jobs.

import { addJob, bulkButton, retryButton } from "./actions.js";
import { can, getRecords, segment } from "./api.js";
import { h } from "./dom.js";
import { excerpt, number, relative, visible } from "./format.js";
import { filters, pageOf, pager, searchBox, select, tabs } from "./lists.js";
import { badge, button, code, empty, heading, link, notice, table } from "./widgets.js";

/** @type {JobState[]} */
const STATES = ["scheduled", "ready", "running", "done", "dead", "cancelled"];

/** @type {Page} */
export async function jobs(status, query) {
  const { queue, state, group, batch } = query;
  const filter = { queue, state, group, batch, find: query.search?.trim() };
  const list = (/** @type {Values} */ more) => getRecords("jobs", { ...filter, brief: "true", ...more });
  /** @type {{shown: Job[], found: Job[]}} */
  const { shown, found } = await pageOf(query, list);
  const queues = status.queues.filter(({ name }) => !queue || name === queue);
  const count = (/** @type {JobState} */ of) => queues.reduce((sum, counts) => sum + counts[of], 0);
  const among = (/** @type {JobState[]} */ ...states) => states.filter((one) => found.length && (!state || one === state) && count(one));
  /** @type {[string, Child][]} */
  const states = STATES.map((one) => [one, [one, " ", !filter.find && !group && !batch && h("small", {}, number(count(one)))]]);
  const columns = ["Job.lead", "State.state", "Queue", "Payload.wide", "Attempts.number", "When", "Actions.buttons"];
  const body = [
    heading("Jobs",
      queue && link(`queues/${segment(queue)}`, {}, "Groups"),
      bulkButton("Retry", status, filter, state ? among("scheduled", "dead", "cancelled") : among("dead")),
      bulkButton("Cancel", status, filter, among("scheduled", "ready", "running")),
      bulkButton("Delete", status, filter, among("done", "dead", "cancelled")),
      can("enqueue") && button("Add a job", () => addJob(status, queue), { class: "primary" })),
    h("div", { key: "only" }, (group || batch) && notice("busy", "Only jobs", group && [" of the group ", code(visible(group))],
      batch && [" of the batch ", code(visible(batch))], ". ", link("jobs", { queue, state, search: query.search }, "Show the others too"))),
    h("div.toolbar", { key: "toolbar" },
      tabs("jobs", query, "state", [["", "all"], ...states]),
      filters("jobs", query,
        select("queue", query, "Every queue", status.queues.map(({ name }) => name)),
        searchBox(query.search, can("payloads") ? "Id, payload, key or error" : "Id or key"))),
    h("section.card.moving", {}, shown.length ? table(columns, shown.map(row)) : nothing(query)),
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

/** @param {Job} job */
function when({ state, run_at, started_at, finished_at }) {
  if (finished_at) return ["ended ", relative(finished_at)];
  if (state === "running") return started_at && ["started ", relative(started_at)];
  return run_at && ["due ", relative(run_at)];
}

/** @param {Job} job */
function row(job) {
  const cells = [
    link(`jobs/${job.id}`, {}, `#${job.id}`),
    jobBadge(job),
    job.queue,
    [
      job.redacted ? h("span.zero", {}, "hidden") : code(excerpt(job.payload_start ?? "")),
      job.key && h("small", {}, `key ${excerpt(visible(job.key))}`),
      job.group && h("small", {}, `group ${visible(job.group)}`),
      job.error && can("payloads") && h("small.error", {}, job.error),
      job.state === "running" && progress(job),
    ],
    String(job.attempts),
    when(job),
    job.actions.includes("retry") && retryButton(job),
  ];
  return { key: job.id, cells };
}

/** @param {Values} query */
function nothing({ queue, state, group, batch, search, before }) {
  if (!queue && !state && !group && !batch && !search && !before) {
    return empty("No jobs yet", can("enqueue") ? "Add one here, or with " : "Add one with ", code("workrole enqueue QUEUE JSON"), ".");
  }
  const what = [before && "older", state, "jobs", queue && `in ${queue}`, search && `match “${search}”`];
  return empty(`No ${what.filter(Boolean).join(" ")}`, search && !can("payloads") && "This token searches only ids and keys. ", link("jobs", {}, "Show all jobs"));
}
