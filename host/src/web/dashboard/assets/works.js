// The overview's table of works, and of the queues that have none.

import { addJob, liftButton, pauseButton } from "./actions.js";
import { can, segment } from "./api.js";
import { h } from "./dom.js";
import { counted, duration, number, printed, relative } from "./format.js";
import { isLive } from "./hosts.js";
import { badge, button, code, empty, link, table } from "./widgets.js";
import { startWorkflow } from "./workflows.js";

/** @type {JobState[]} */
export const STATES = ["ready", "running", "scheduled", "done", "dead"];

/** @param {Work | undefined} work */
export const takesJobs = (work) => work?.kind === "queue" || work?.kind === "workflow";

/** @param {Work | undefined} work */
export function chunking(work) {
  if (!work?.chunk) return null;
  const size = `chunks of up to ${number(work.chunk)}`;
  return work.chunk_wait_ms ? `${size}, filled for ${duration(work.chunk_wait_ms)}` : size;
}

/** @param {Queue} queue */
function isInUse(queue) {
  const isStopped = queue.paused || queue.paused_groups || queue.held_until || queue.held_groups;
  return isStopped || STATES.some((state) => queue[state]);
}

/** @param {Status} status */
export function works(status) {
  const queues = new Map(status.queues.map((queue) => [queue.name, queue]));
  const known = new Set(status.works.map((work) => work.name));
  // One that the running hosts no longer have is of interest only while it has jobs that need somebody.
  const isNeeded = (/** @type {Work} */ work) => work.hosts > 0 || status.degraded || !status.hosts.some(isLive) ||
    STATES.some((state) => state !== "done" && queues.get(work.name)?.[state]);
  const rows = [
    ...status.works.filter(isNeeded).map((work) => workRow(status, work, queues)),
    ...status.queues.filter((queue) => !known.has(queue.name) && isInUse(queue)).map((queue) => queueRow(status, queue)),
  ];
  const counts = ["Ready", "Running", "Scheduled", "Done", "Dead", "Oldest ready"].map((name) => `${name}.number`);
  return rows.length
    ? table(["Work.lead", "Priority.number", "Status.state", ...counts, "Actions.buttons"], rows)
    : empty("No works yet", code("workrole new NAME"), " makes a plugin. Build it and drop its library into the plugins folder, or declare a work in ", code("workrole.toml"), ".");
}

/** @param {Queue} queue */
function countCells(queue) {
  const cell = (/** @type {JobState} */ state) => queue[state]
    ? h(state === "dead" ? "a.error" : "a", { href: `#/jobs?${new URLSearchParams({ queue: queue.name, state })}` }, number(queue[state]))
    : h("span.zero", {}, "0");
  return [...STATES.map(cell), queue.oldest_ready_ms !== null && duration(queue.oldest_ready_ms)];
}

/** @param {Queue} queue */
function stoppedGroups({ name, paused_groups, held_groups }) {
  /** @param {number} count @param {string} how */
  const some = (count, how) => count > 0 &&
    [h("a.badge.warn", { key: how, href: `#/queues/${segment(name)}?only=held` }, `${counted(count, "group")} ${how}`), " "];
  return [some(paused_groups, "paused"), some(held_groups, "held")];
}

/** @param {Work | Queue} subject */
const hold = ({ held_until }) => held_until && h("small.hold", {}, "A run has put a hold on it, which ends ", relative(held_until), ".");

/** The jobs that a source counts against its `ahead`. @param {Queue | undefined} queue */
const backlog = (queue) => (queue ? queue.ready + queue.scheduled : 0);

/** @param {NonNullable<Work["source"]>} source @param {Queue | undefined} fed */
const feeding = ({ queue, ahead }, fed) => h("small", {},
  "feeds ", link("jobs", { queue }, queue), `, where ${number(backlog(fed))} of ${number(ahead)} wait`,
  fed && fed.dead > 0 && [" · ", h("a.error", { href: `#/jobs?${new URLSearchParams({ queue, state: "dead" })}` }, `${number(fed.dead)} dead`)]);

/** What kind of work it is, and the limits in force. @param {Status} status @param {Work} work */
function about(status, work) {
  const { kind, source } = work;
  if (source) return `source · ${work.uses}`;
  // One that an operator has set beats the configuration.
  const limit = status.limits.find((it) => it.work === work.name);
  const onAllHosts = limit?.concurrency ?? work.global_concurrency;
  const parts = [
    kind === "work" ? "polled" : kind,
    chunking(work),
    work.concurrency && kind !== "one-time" && `${work.concurrency} at a time`,
    onAllHosts && `${onAllHosts} on all hosts`,
    limit?.rate ?? work.rate,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** @param {Work} work @param {Queue | undefined} queue */
function titleOf({ name, kind }, queue) {
  if (kind === "workflow") return link("workflows", { name }, name);
  return queue ? link("jobs", { queue: name }, name) : name;
}

/** @param {Status} status @param {Work} work @param {Map<string, Queue>} queues */
function workRow(status, work, queues) {
  const { name, kind, source } = work;
  const queue = queues.get(name);
  const fed = source ? queues.get(source.queue) : undefined;
  const cells = [
    [
      titleOf(work, queue),
      h("small", {}, about(status, work)),
      source && feeding(source, fed),
      hold(work),
      queue && stoppedGroups(queue),
      work.error && h("small.error", {}, printed(work.error)),
    ],
    String(work.priority),
    badge(status.degraded ? "held" : activity(work, queue, fed)),
    ...(queue ? countCells(queue) : [null, work.running > 0 && number(work.running), null, null, null, null]),
    [
      liftButton(work, name),
      kind === "queue" && can("enqueue") && button("Add", () => addJob(status, name), { "aria-label": `Add a job to ${name}` }),
      kind === "workflow" && can("enqueue") && button("Start", () => startWorkflow(status, name), { "aria-label": `Start ${name}` }),
      kind !== "one-time" && !status.paused && pauseButton(work.paused, name),
    ],
  ];
  return { key: name, cells };
}

/** A queue's counts are exact, while a work's runs are as old as the last heartbeat.
 * @param {Work} work @param {Queue | undefined} queue @param {Queue | undefined} fed by it, if it is a source */
function activity(work, queue, fed) {
  if (!work.hosts) return "no host";
  if (work.paused) return "paused";
  if (work.held_until) return "held";
  if (work.error) return "backing off";
  // A source moves its messages between runs, so it has none even while it is busy.
  if (work.source) return backlog(fed) >= work.source.ahead ? "full" : "listening";
  if (queue ? queue.running : work.running) return "running";
  return queue?.ready && takesJobs(work) ? "waiting" : "idle";
}

/** @param {Queue} queue that has no work */
function queueActivity(queue) {
  if (queue.paused) return "paused";
  if (queue.held_until) return "held";
  if (!queue.total_claimed) return "no host";
  if (queue.running) return "running";
  return queue.ready ? "waiting" : "idle";
}

/** A queue that no host has ever had a work for. @param {Status} status @param {Queue} queue */
function queueRow(status, queue) {
  const { name, paused, total_claimed: served } = queue;
  const title = [link("jobs", { queue: name }, name), h("small", {}, served ? "answered over HTTP" : "no work has this name"), hold(queue), stoppedGroups(queue)];
  const buttons = [
    liftButton(queue, name),
    served > 0 && can("enqueue") && button("Add", () => addJob(status, name), { "aria-label": `Add a job to ${name}` }),
    (served > 0 || paused) && !status.paused && pauseButton(paused, name),
  ];
  return { key: name, cells: [title, null, badge(queueActivity(queue)), ...countCells(queue), buttons] };
}
