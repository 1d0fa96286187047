// What an operator can do to jobs and works.

import { getRecords, post } from "./api.js";
import { act, ask, messageOf } from "./dialog.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { withTyped } from "./json.js";
import { button, field, link } from "./widgets.js";

const LONGEST_MODEL = 2000;

/** @param {Status} status @param {string} kind */
export const namesOf = (status, kind) => status.works.filter((work) => work.kind === kind).map((work) => work.name);

/** A queue's latest success shows what its work takes. @param {Status} status @param {string} queue */
export async function addJob(status, queue = "") {
  /** @type {Job[]} */
  const latest = queue ? await getRecords("jobs", { queue, state: "done", limit: "1" }).catch(() => []) : [];
  const model = latest.find(({ payload }) => payload.length <= LONGEST_MODEL);
  const body = [
    field("Queue", { name: "queue", value: queue, required: true }, namesOf(status, "queue")),
    field(`Payload, as JSON${model ? ` (filled in from job ${model.id})` : ""}`,
      { name: "payload", rows: 5, value: model?.payload, placeholder: "null", autofocus: Boolean(queue) }),
    h("div.fields", {},
      field("Copies", { name: "copies", type: "number", value: 1, min: 1, max: 100, required: true }),
      field("Priority in the queue", { name: "priority", type: "number", placeholder: "0" }),
      field("Delay", { name: "delay", placeholder: "90s, 2h, 3 days" }),
      field("Unique key", { name: "key", placeholder: "none" })),
  ];
  ask({ title: "Add a job", body, verb: "Add" }, enqueue);
}

/** @param {Values} values */
async function enqueue({ queue, payload, copies, priority, delay, key }) {
  if (key && Number(copies) > 1) throw new Error("A key makes a job unique. Add one copy, or leave the key out.");
  const options = { queue, priority: Number(priority), delay: delay || undefined, key: key || undefined };
  const job = withTyped(options, "payload", payload);
  const added = [];
  try {
    while (added.length < Number(copies)) added.push(await post("jobs", job));
  } catch (cause) {
    throw added.length ? new Error(`${messageOf(cause)} ${counted(added.length, "job")} had been added.`, { cause }) : cause;
  }
  const [{ id, warning }] = added;
  const what = added.length > 1 ? link("jobs", { queue }, counted(added.length, "job")) : link(`jobs/${id}`, {}, `job ${id}`);
  return ["Added ", what, ` to ${queue}`, warning ? `, but ${warning}` : "."];
}

/** Pauses or resumes one work, or everything. @param {boolean} paused how it stands now @param {string} [work] */
export function pauseButton(paused, work) {
  const verb = paused ? "Resume" : "Pause";
  const send = async () => {
    await post(verb.toLowerCase(), { work });
    return `${verb}d ${work ?? "everything"}.`;
  };
  if (work) return button(verb, () => act(send), { key: "pause", "aria-label": `${verb} ${work}` });
  const body = h("p", {}, "No host will start any work until you resume. What is running goes on.");
  const onclick = () => (paused ? act(send) : ask({ title: "Pause everything?", body, verb }, send));
  return button(`${verb} all`, onclick, { key: "pause" });
}

/** A workflow is retried as an instance, not as a job. @param {Status} status @param {Job} job */
export function retryButton(status, { id, queue, state, run_at }) {
  const label = state === "scheduled" ? "Run now" : "Retry";
  const send = async () => {
    await post(`jobs/${id}/retry`);
    return `Job ${id} is ready.`;
  };
  const can = state === "dead" || state === "cancelled" || (state === "scheduled" && run_at);
  return can && !namesOf(status, "workflow").includes(queue) && button(label, () => act(send), { "aria-label": `${label}: job ${id}` });
}

/** Cancelling asks first only where a retry could not undo it. @param {Status} status @param {Job} job */
export function cancelButton(status, { id, queue, state, finished_at, cancelling }) {
  const send = async () => {
    await post(`jobs/${id}/cancel`);
    return state === "running" ? `Asked job ${id} to stop.` : `Cancelled job ${id}.`;
  };
  const body = h("p", {}, "This job runs a workflow instance. The instance ends with it, and its steps are compensated.");
  const question = { title: `Cancel job ${id}?`, body, verb: "Cancel the job", danger: true };
  const onclick = () => (namesOf(status, "workflow").includes(queue) ? ask(question, send) : act(send));
  return !finished_at && !cancelling && button("Cancel", onclick);
}

/** Retries or cancels all that match a filter, on every page of the list.
 * @param {"Retry" | "Cancel"} verb @param {Status} status @param {Values} filter
 * @param {[JobState, number][]} counts the jobs that the verb applies to, before any search */
export function bulkButton(verb, status, { queue, state, search }, counts) {
  const found = counts.filter(([, count]) => count > 0);
  const total = found.reduce((sum, [, count]) => sum + count, 0);
  const states = new Intl.ListFormat("en", { type: "disjunction" }).format(found.map(([name]) => name));
  const where = queue ? `in ${queue}` : "in every queue";
  const workflows = verb === "Cancel" && namesOf(status, "workflow").some((name) => !queue || name === queue);
  const body = [
    h("p", {}, `This applies to every ${states} job ${where}`, search && ` that matches “${search}”`, ", on all pages: ",
      h("strong", {}, search && "at most ", counted(total, "job")), " at present."),
    verb === "Retry" && found.some(([name]) => name === "scheduled") && h("p", {}, "Scheduled jobs run now, before their time."),
    workflows && h("p", {}, "A workflow instance ends with its job, and its steps are compensated."),
  ];
  const send = async () => {
    const { count } = await post(`jobs/${verb.toLowerCase()}`, { queue, state, search });
    return `${verb === "Retry" ? "Retried" : "Cancelled"} ${counted(count, "job")}.`;
  };
  const question = { title: `${verb} all that match?`, body, verb: `${verb} them`, danger: verb === "Cancel" };
  const can = total > 0 && !(verb === "Retry" && namesOf(status, "workflow").includes(queue ?? ""));
  return can && button(`${verb} all…`, () => ask(question, send));
}
