// What an operator can do to jobs and works. Each action names the state that it was offered for.

import { can, get, getRecords, post } from "./api.js";
import { act, ask, messageOf, outcome, toast } from "./dialog.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { withTyped } from "./json.js";
import { leaving } from "./places.js";
import { button, field, link } from "./widgets.js";

const LONGEST_EXAMPLE = 600;

/** @param {Status} status @param {string} kind */
export const namesOf = (status, kind) => status.works.filter((work) => work.kind === kind).map((work) => work.name);

/** A queue's latest success shows what its work takes. @param {Status} status @param {string} queue */
export async function addJob(status, queue = "") {
  /** @type {Job[]} */
  const latest = queue ? await getRecords("jobs", { queue, state: "done", limit: "1" }).catch(() => []) : [];
  const example = latest.find(({ payload, redacted }) => !redacted && payload.length <= LONGEST_EXAMPLE);
  const body = [
    field("Queue", { name: "queue", value: queue, required: true }, namesOf(status, "queue")),
    field(`Payload, as JSON${example ? ` (filled in from job ${example.id})` : ""}`,
      { name: "payload", rows: 5, value: example?.payload, placeholder: "null", autofocus: Boolean(queue) }),
    h("div.fields", {},
      field("Copies", { name: "copies", type: "number", value: 1, min: 1, max: 100, required: true }),
      field("Priority in the queue", { name: "priority", type: "number", placeholder: "0" }),
      field("Delay", { name: "delay", placeholder: "90s, 2h, 3 days" }),
      field("Unique key", { name: "key", placeholder: "none" }),
      field("Group", { name: "group", placeholder: "none" }),
      field("Batch", { name: "batch", placeholder: "none" })),
  ];
  ask({ title: "Add a job", body, verb: "Add", doing: "Adding" }, (values) => enqueue(status, values));
}

/** Refuses a work that no job can make run. @param {Status} status @param {string | undefined} queue */
export function checkQueue(status, queue) {
  const kind = status.works.find(({ name }) => name === queue)?.kind ?? "queue";
  if (kind === "workflow") throw new Error(`${queue} is a workflow, and takes no jobs. Start an instance instead.`);
  if (kind !== "queue") throw new Error(`${queue} is a ${kind === "work" ? "polled" : kind} work, and takes no jobs.`);
}

/** Those that were filled in. @param {Values} values */
export const filledIn = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value));

/** @param {Status} status @param {Values} values */
async function enqueue(status, { payload, copies, priority, ...options }) {
  const { queue, key } = options;
  checkQueue(status, queue);
  if (key && Number(copies) > 1) throw new Error("A key makes a job unique. Add one copy, or leave the key out.");
  const job = withTyped({ ...filledIn(options), priority: Number(priority) }, "payload", payload);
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
 * @param {boolean} paused how it stands now @param {string} [work] @param {string} [group] @returns {Child} */
export function pauseButton(paused, work, group) {
  if (!can("admin")) return false;
  const verb = paused ? "Resume" : "Pause";
  const subject = group ?? work;
  const doing = `${paused ? "Resuming" : "Pausing"} ${subject ?? "everything"}`;
  const send = async () => {
    const answer = await post(verb.toLowerCase(), { work, group });
    const all = paused && answer.warning ? "all that has no pause of its own" : "everything";
    return outcome(answer, `${verb}d ${subject ?? all}.`);
  };
  if (subject) return button(verb, () => act(doing, send), { key: "pause", class: "pause", "aria-label": `${verb} ${subject}` });
  const body = h("p", {}, "No host will start any work until you resume. What is running goes on.");
  const onclick = () => (paused ? act(doing, send) : ask({ title: "Pause everything?", body, verb, doing }, send));
  return button(`${verb} all`, onclick, { key: "pause", class: "pause" });
}

/** Ends a hold early. A pause has Resume for that, which ends both.
 * @param {{held_until: Time | null, paused: boolean}} subject @param {string} work @param {string} [group] */
export function liftButton({ held_until, paused }, work, group) {
  const name = group ?? work;
  const send = async () => outcome(await post("resume", { work, group }), `Lifted the hold of ${name}.`);
  return held_until && !paused && can("admin") &&
    button("Lift hold", () => act(`Lifting the hold of ${name}`, send), { "aria-label": `Lift the hold of ${name}` });
}

/** A job's page has each in a place of its own at all times, so that none comes to stand where another was. @param {Job} job */
export const jobButtons = (job) => can("admin") && [deleteButton(job), retryButton(job), cancelButton(job)];

/** @param {Job} job */
export function retryButton({ id, state, actions }) {
  const label = state === "scheduled" ? "Run now" : "Retry";
  const send = async () => outcome(await post(`jobs/${id}/retry`, { state }), `Job ${id} is ready.`);
  const attributes = { class: "steady", disabled: !actions.includes("retry"), "aria-label": `${label}: job ${id}` };
  return button(label, () => act(`Making job ${id} ready`, send), attributes);
}

/** @param {Job} job */
export function freshButton({ id, state, steps, actions }) {
  const body = h("p", {}, `What it has saved is dropped, and runs again: ${counted(steps.length, "step")}.`);
  const send = async () => outcome(await post(`jobs/${id}/retry`, { state, fresh: true }), `Job ${id} is ready, with no saved steps.`);
  const question = { title: `Retry job ${id} from its start?`, body, verb: "Drop the steps and retry", doing: `Making job ${id} ready`, danger: true };
  return actions.includes("retry") && button("Retry from the start…", () => ask(question, send));
}

/** Cancelling asks first only where a retry could not undo it. @param {Job} job */
function cancelButton({ id, queue, state, workflow, actions }) {
  const send = async () =>
    outcome(await post(`jobs/${id}/cancel`, { state }), state === "running" ? `Asked job ${id} to stop.` : `Cancelled job ${id}.`);
  const effect = workflow?.name === queue
    ? "This job runs a workflow instance. The instance ends with it, and its steps are compensated."
    : "A workflow instance waits for this job, and will take it as failed.";
  const question = { title: `Cancel job ${id}?`, body: h("p", {}, effect), verb: "Cancel the job", doing: `Cancelling job ${id}`, danger: true };
  return button("Cancel", () => (workflow ? ask(question, send) : act(question.doing, send)), { disabled: !actions.includes("cancel") });
}

/** @param {Job} job */
function deleteButton({ id, state, actions }) {
  const body = h("p", {}, "Its payload, result, errors and log are erased. This cannot be undone.");
  const send = () => leaving("jobs", () => post(`jobs/${id}/delete`, { state })).then(() => `Deleted job ${id}.`);
  const question = { title: `Delete job ${id}?`, body, verb: "Delete the job", doing: `Deleting job ${id}`, danger: true };
  return button("Delete…", () => ask(question, send), { disabled: !actions.includes("delete") });
}

/** Acts on all that match a filter, on every page of the list.
 * @param {"Retry" | "Cancel" | "Delete"} verb @param {Status} status @param {Values} filter as the list has sent it
 * @param {JobState[]} states those that the verb applies to, and that have jobs */
export function bulkButton(verb, status, filter, states) {
  const { queue, group, batch, find } = filter;
  const [doing, done] = { Retry: ["Retrying", "Retried"], Cancel: ["Cancelling", "Cancelled"], Delete: ["Deleting", "Deleted"] }[verb];
  const send = async () => {
    const answer = await post(`jobs/${verb.toLowerCase()}`, { ...filledIn(filter), all: true });
    return outcome(answer, `${done} ${counted(answer.count, "job")}.`);
  };
  const open = async () => {
    const { hash } = location;
    const counts = await Promise.all(states.map((state) => get("jobs/count", { ...filter, state })));
    if (location.hash !== hash) return;
    const found = states.filter((_, index) => counts[index].count > 0);
    if (!found.length) return toast(`No job that matches can be ${done.toLowerCase()}.`, "failed");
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
    ask({ title: `${verb} all that match?`, body, verb: `${verb} them`, doing: `${doing} the jobs`, danger: verb !== "Retry" }, send);
  };
  const fits = states.length > 0 && !(verb === "Retry" && namesOf(status, "workflow").includes(queue ?? ""));
  return can("admin") && button(`${verb} all…`, () => open().catch((error) => toast(messageOf(error), "failed")), { disabled: !fits });
}
