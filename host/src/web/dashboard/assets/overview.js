// The first page: what needs attention, how work flows, and the works in the order that they run.

import { addJob, namesOf, pauseButton } from "./actions.js";
import { can, get, getRecords, segment } from "./api.js";
import { SPANS, charts } from "./chart.js";
import { h } from "./dom.js";
import { counted, duration, number, printed, relative } from "./format.js";
import { hosts, isLive, plugins, refusals } from "./hosts.js";
import { badge, button, card, code, empty, heading, link, notice, table, tabs, tone } from "./widgets.js";
import { STALLED, startWorkflow } from "./workflows.js";

/** @type {JobState[]} */
const STATES = ["ready", "running", "scheduled", "done", "dead"];

/** @type {Page} */
export async function overview(status, query) {
  const hasWorkflows = namesOf(status, "workflow").length > 0;
  const span = Object.hasOwn(SPANS, query.span ?? "") ? SPANS[query.span ?? ""] : SPANS["5m"];
  const [recent, stalled] = await Promise.all([
    get("samples", { span: span.span }),
    hasWorkflows ? getRecords("workflows", { stalled: STALLED.text, brief: "true", limit: "1" }) : [],
  ]);
  const body = [
    heading("Overview",
      tabs("", query, "span", Object.keys(SPANS).map((name) => [name === "5m" ? "" : name, name])),
      pauseButton(status.paused),
      can("enqueue") && button("Add a job", () => addJob(status), { class: "primary" })),
    h("div", { key: "attention" }, attention(status, stalled.length > 0)),
    h("div.totals", { key: "totals" }, STATES.map((state) => total(status, state))),
    charts(recent, span, status.now),
    card("Works, in running order", works(status)),
    hosts(status),
    h("div.columns", { key: "more" }, plugins(status), schedules(status)),
  ];
  return { title: "Overview", body };
}

/** @param {Work | undefined} work */
const takesJobs = (work) => work?.kind === "queue" || work?.kind === "workflow";

/** @param {Status} status @param {boolean} stalled */
function attention(status, stalled) {
  // While the store takes no writes, every host looks silent.
  const down = status.degraded ? [] : status.hosts.filter((host) => host.missing).map(({ name }) => name);
  const refused = refusals(status);
  const known = new Map(status.works.map((work) => [work.name, work]));
  const isUnserved = (/** @type {Queue} */ { name, ready, total_claimed }) =>
    ready > 0 && (known.has(name) ? !known.get(name)?.hosts || !takesJobs(known.get(name)) : !total_claimed);
  const unserved = status.degraded ? [] : status.queues.filter(isUnserved);
  return [
    down.length > 0 && notice("bad", `${counted(down.length, "host")} failed or went silent: ${[...new Set(down)].slice(0, 5).join(", ")}. See Hosts below.`),
    unserved.length > 0 && notice("bad",
      `No running host can take ${counted(unserved.reduce((sum, { ready }) => sum + ready, 0), "ready job")}, in `,
      unserved.slice(0, 5).map(({ name }, index) => [index > 0 && ", ", link("jobs", { queue: name, state: "ready" }, name)]),
      unserved.length > 5 && " and more", "."),
    refused.length > 0 && notice("bad", `${counted(refused.length, "plugin file")} could not be used. See Plugins below.`),
    stalled && notice("warn", `Some workflow instances have not moved for ${STALLED.text}. `,
      link("workflows", { stalled: STALLED.text }, "Show them")),
  ];
}

/** @param {Status} status @param {JobState} state */
function total(status, state) {
  const count = status.queues.reduce((sum, queue) => sum + queue[state], 0);
  return h(`a.card.${count ? tone(state) : "plain"}`, { href: `#/jobs?state=${state}` },
    h("span", {}, state), " ", h("strong", {}, number(count)));
}

/** @param {Status} status */
function works(status) {
  const queues = new Map(status.queues.map((queue) => [queue.name, queue]));
  const known = new Set(status.works.map((work) => work.name));
  // One that the running hosts no longer have is of interest only while it has jobs that need somebody.
  const isNeeded = (/** @type {Work} */ work) => work.hosts > 0 || status.degraded || !status.hosts.some(isLive) ||
    STATES.some((state) => state !== "done" && queues.get(work.name)?.[state]);
  const rows = [
    ...status.works.filter(isNeeded).map((work) => workRow(status, work, queues.get(work.name))),
    ...status.queues.filter((queue) => !known.has(queue.name) && (queue.paused || queue.paused_groups || STATES.some((state) => queue[state])))
      .map((queue) => strayRow(status, queue)),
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

/** @param {Queue | undefined} queue */
const pausedGroups = (queue) => queue && queue.paused_groups > 0 &&
  h("a.badge.warn", { href: `#/queues/${segment(queue.name)}?only=held` }, `${counted(queue.paused_groups, "group")} paused`);

/** @param {Status} status @param {Work} work @param {Queue | undefined} queue */
function workRow(status, work, queue) {
  const { name, kind } = work;
  const about = [
    kind === "work" ? "polled" : kind,
    work.concurrency && kind !== "one-time" && `${work.concurrency} at a time`,
    work.global_concurrency && `${work.global_concurrency} on all hosts`,
    work.rate,
  ];
  const title = kind === "workflow" ? link("workflows", { name }, name) : queue ? link("jobs", { queue: name }, name) : name;
  const cells = [
    [title, h("small", {}, about.filter(Boolean).join(" · ")), pausedGroups(queue), work.error && h("small.error", {}, printed(work.error))],
    String(work.priority),
    badge(status.degraded ? "held" : activity(work, queue)),
    ...(queue ? countCells(queue) : [null, work.running > 0 && number(work.running), null, null, null, null]),
    [
      kind === "queue" && can("enqueue") && button("Add", () => addJob(status, name), { "aria-label": `Add a job to ${name}` }),
      kind === "workflow" && can("enqueue") && button("Start", () => startWorkflow(status, name), { "aria-label": `Start ${name}` }),
      kind !== "one-time" && !status.paused && pauseButton(work.paused, name),
    ],
  ];
  return { key: name, cells };
}

/** A queue's counts are exact, while a work's runs are as old as the last heartbeat.
 * @param {Work} work @param {Queue | undefined} queue */
function activity(work, queue) {
  if (!work.hosts) return "no host";
  if (work.paused) return "paused";
  if (work.error) return "backing off";
  if (queue ? queue.running : work.running) return "running";
  return queue?.ready && takesJobs(work) ? "waiting" : "idle";
}

/** A queue that no host has ever had a work for. @param {Status} status @param {Queue} queue */
function strayRow(status, queue) {
  const { name, paused, total_claimed: served } = queue;
  const title = [link("jobs", { queue: name }, name), h("small", {}, served ? "answered over HTTP" : "no work has this name"), pausedGroups(queue)];
  const state = paused ? "paused" : !served ? "no host" : queue.running ? "running" : queue.ready ? "waiting" : "idle";
  const buttons = [
    served > 0 && can("enqueue") && button("Add", () => addJob(status, name), { "aria-label": `Add a job to ${name}` }),
    (served > 0 || paused) && !status.paused && pauseButton(paused, name),
  ];
  return { key: name, cells: [title, null, badge(state), ...countCells(queue), buttons] };
}

/** @param {Status} status */
function schedules(status) {
  const rows = status.works.filter((work) => work.schedule && work.hosts).map(({ name, schedule, next_run }) => ({
    key: name,
    cells: [link("jobs", { queue: name }, name), code(schedule ?? ""), next_run && relative(next_run)],
  }));
  return card("Schedules", rows.length
    ? table(["Work.lead", "Schedule", "Next"], rows)
    : empty("No work has a schedule", "Give a work a ", code('schedule = "0 6 * * *"'), " in ", code("workrole.toml"), "."),
  h("p", {}, link("schedules", {}, "All schedules, also those made at run time")));
}
