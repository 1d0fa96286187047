// What an operator can do to jobs and works. Each action names the state that it was offered for.

import { can, get, getRecords, post, sentence } from "./api.js";
import { act, ask, messageOf, outcome, toast } from "./dialog.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { withTyped } from "./json.js";
import { button, field, link } from "./widgets.js";

const LONGEST_MODEL = 600;

/** @param {Status} status @param {string} kind */
export const namesOf = (status, kind) => status.works.filter((work) => work.kind === kind).map((work) => work.name);

/** A queue's latest success shows what its work takes. @param {Status} status @param {string} queue */
export async function addJob(status, queue = "") {
  /** @type {Job[]} */
  const latest = queue ? await getRecords("jobs", { queue, state: "done", limit: "1" }).catch(() => []) : [];
  const model = latest.find(({ payload, redacted }) => !redacted && payload.length <= LONGEST_MODEL);
  const body = [
    field("Queue", { name: "queue", value: queue, required: true }, namesOf(status, "queue")),
    field(`Payload, as JSON${model ? ` (filled in from job ${model.id})` : ""}`,
      { name: "payload", rows: 5, value: model?.payload, placeholder: "null", autofocus: Boolean(queue) }),
    h("div.fields", {},
      field("Copies", { name: "copies", type: "number", value: 1, min: 1, max: 100, required: true }),
      field("Priority in the queue", { name: "priority", type: "number", placeholder: "0" }),
      field("Delay", { name: "delay", placeholder: "90s, 2h, 3 days" }),
      field("Unique key", { name: "key", placeholder: "none" }),
      field("Group", { name: "group", placeholder: "none" }),
      field("Batch", { name: "batch", placeholder: "none" })),
  ];
  ask({ title: "Add a job", body, verb: "Add" }, (values) => enqueue(status, values));
}

/** Refuses a work that no job can make run. @param {Status} status @param {string | undefined} queue */
export function checkQueue(status, queue) {
  const kind = status.works.find(({ name }) => name === queue)?.kind ?? "queue";
  if (kind === "workflow") throw new Error(`${queue} is a workflow, and takes no jobs. Start an instance instead.`);
  if (kind !== "queue") throw new Error(`${queue} is a ${kind === "work" ? "polled" : kind} work, and takes no jobs.`);
}

/** Those that were filled in. @param {Values} values */
export const given = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value));

/** @param {Status} status @param {Values} values */
async function enqueue(status, { payload, copies, priority, ...options }) {
  const { queue, key } = options;
  checkQueue(status, queue);
  if (key && Number(copies) > 1) throw new Error("A key makes a job unique. Add one copy, or leave the key out.");
  const job = withTyped({ ...given(options), priority: Number(priority) }, "payload", payload);
  const added = [];
  try {
    while (added.length < Number(copies)) added.push(await post("jobs", job));
  } catch (cause) {
    throw added.length ? new Error(`${messageOf(cause)} ${counted(added.length, "job")} had been added.`, { cause }) : cause;
  }
  const [first] = added;
  if (!first.created) throw new Error(`Nothing was added: job ${first.id} has this key. Choose another, or leave it out.`);
  const what = added.length > 1 ? link("jobs", { queue }, counted(added.length, "job")) : link(`jobs/${first.id}`, {}, `job ${first.id}`);
  return outcome(first, ["Added ", what, ` to ${queue}.`]);
}

/** Pauses or resumes everything, one work, or one of its groups.
 * @param {boolean} paused how it stands now @param {string} [work] @param {string} [group] */
export function pauseButton(paused, work, group) {
  const [verb, subject] = [paused ? "Resume" : "Pause", group ?? work];
  const send = async () => {
    const answer = await post(verb.toLowerCase(), { work, group });
    return outcome(answer, `${verb}d ${subject ?? (paused && answer.warning ? "all that has no pause of its own" : "everything")}.`);
  };
  if (subject) return can("admin") && button(verb, () => act(send), { key: "pause", "aria-label": `${verb} ${subject}` });
  const body = h("p", {}, "No host will start any work until you resume. What is running goes on.");
  const onclick = () => (paused ? act(send) : ask({ title: "Pause everything?", body, verb }, send));
  return can("admin") && button(`${verb} all`, onclick, { key: "pause" });
}

/** A workflow is retried as an instance, not as a job. @param {Status} status @param {Job} job */
export function retryButton(status, { id, queue, state, run_at }) {
  const label = state === "scheduled" ? "Run now" : "Retry";
  const send = async () => outcome(await post(`jobs/${id}/retry`, { state }), `Job ${id} is ready.`);
  const fits = (state === "dead" || state === "cancelled" || (state === "scheduled" && run_at)) && !namesOf(status, "workflow").includes(queue);
  return fits && can("admin") && button(label, () => act(send), { "aria-label": `${label}: job ${id}` });
}

/** Cancelling asks first only where a retry could not undo it. @param {Status} status @param {Job} job */
export function cancelButton(status, { id, queue, state, finished_at, cancelling }) {
  const send = async () =>
    outcome(await post(`jobs/${id}/cancel`, { state }), state === "running" ? `Asked job ${id} to stop.` : `Cancelled job ${id}.`);
  const body = h("p", {}, "This job runs a workflow instance. The instance ends with it, and its steps are compensated.");
  const question = { title: `Cancel job ${id}?`, body, verb: "Cancel the job", danger: true };
  const onclick = () => (namesOf(status, "workflow").includes(queue) ? ask(question, send) : act(send));
  return !finished_at && !cancelling && can("admin") && button("Cancel", onclick);
}

/** @param {Job} job */
export function deleteButton({ id, state, finished_at }) {
  const body = h("p", {}, "Its payload, result, errors and log are erased. This cannot be undone.");
  const send = async () => {
    await post(`jobs/${id}/delete`, { state });
    location.hash = "#/jobs";
    return `Deleted job ${id}.`;
  };
  const question = { title: `Delete job ${id}?`, body, verb: "Delete the job", danger: true };
  return finished_at && can("admin") && button("Delete…", () => ask(question, send));
}

/** Acts on all that match a filter, on every page of the list.
 * @param {"Retry" | "Cancel" | "Delete"} verb @param {Status} status @param {Values} filter as the list has sent it
 * @param {JobState[]} states those that the verb applies to, and that have jobs */
export function bulkButton(verb, status, filter, states) {
  const { queue, group, batch, find } = filter;
  const send = async () => {
    const answer = await post(`jobs/${verb.toLowerCase()}`, { ...given(filter), all: true });
    return outcome(answer, `${{ Retry: "Retried", Cancel: "Cancelled", Delete: "Deleted" }[verb]} ${counted(answer.count, "job")}.`);
  };
  const open = async () => {
    const counts = await Promise.all(states.map((state) => get("jobs/count", { ...filter, state })));
    const found = states.filter((_, index) => counts[index].count > 0);
    if (!found.length) return toast(sentence(`no job that matches can be ${verb === "Retry" ? "retried" : verb === "Cancel" ? "cancelled" : "deleted"}`), true);
    const names = new Intl.ListFormat("en", { type: "disjunction" }).format(found);
    const workflows = verb === "Cancel" && namesOf(status, "workflow").some((name) => !queue || name === queue);
    const body = [
      h("p", {}, `This applies to every ${names} job ${queue ? `in ${queue}` : "in every queue"}`,
        group && ` of the group ${group}`, batch && ` of the batch ${batch}`, find && ` that matches “${find}”`, ", on all pages: ",
        h("strong", {}, counted(counts.reduce((sum, { count }) => sum + count, 0), "job")), " at present."),
      verb === "Retry" && found.includes("scheduled") && h("p", {}, "Scheduled jobs run now, before their time."),
      verb === "Delete" && h("p", {}, "Their payloads, results, errors and logs are erased. This cannot be undone."),
      workflows && h("p", {}, "A workflow instance ends with its job, and its steps are compensated."),
    ];
    ask({ title: `${verb} all that match?`, body, verb: `${verb} them`, danger: verb !== "Retry" }, send);
  };
  const fits = states.length > 0 && !(verb === "Retry" && namesOf(status, "workflow").includes(queue ?? ""));
  return fits && can("admin") && button(`${verb} all…`, () => open().catch((error) => toast(messageOf(error), true)));
}
