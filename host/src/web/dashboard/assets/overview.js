// The first page: what needs attention, how work flows, and the works in the order that they run.

import { addJob, namesOf, pauseButton } from "./actions.js";
import { get, getRecords } from "./api.js";
import { charts } from "./chart.js";
import { h } from "./dom.js";
import { counted, duration, number, relative } from "./format.js";
import { hosts, plugins, refusals } from "./hosts.js";
import { badge, button, card, code, empty, heading, link, notice, table, tabs, tone } from "./widgets.js";
import { STALLED, startWorkflow } from "./workflows.js";

/** @type {JobState[]} */
const STATES = ["ready", "running", "scheduled", "done", "dead"];

/** @type {Page} */
export async function overview(status, query) {
  const hasWorkflows = namesOf(status, "workflow").length > 0;
  const [{ samples }, stalled] = await Promise.all([
    get("samples"),
    hasWorkflows ? getRecords("workflows", { stalled: STALLED.text, limit: "1" }) : [],
  ]);
  const minutes = query.minutes === "1" || query.minutes === "15" ? Number(query.minutes) : 5;
  const body = [
    heading("Overview",
      tabs("", query, "minutes", [["1", "1m"], ["", "5m"], ["15", "15m"]]),
      pauseButton(status.paused),
      button("Add a job", () => addJob(status), { class: "primary" })),
    h("div", { key: "attention" }, attention(status, stalled.length > 0)),
    h("div.totals", { key: "totals" }, STATES.map((state) => total(status, state))),
    charts(samples, minutes),
    card("Works, in running order", works(status)),
    hosts(status),
    h("div.columns", { key: "more" }, plugins(status), schedules(status)),
  ];
  return { title: "Overview", body };
}

/** @param {Status} status @param {boolean} stalled */
function attention(status, stalled) {
  const [refused, down] = [refusals(status), status.hosts.filter(({ state }) => state === "lost" || state === "failed")];
  return [
    down.length > 0 && notice("bad", `${counted(down.length, "host")} failed or went silent in the last hour. See Hosts below.`),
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
  const rows = [
    ...status.works.map((work) => workRow(status, work, queues.get(work.name))),
    ...status.queues.filter((queue) => !known.has(queue.name) && (queue.paused || STATES.some((state) => queue[state])))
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

/** @param {Status} status @param {Work} work @param {Queue | undefined} queue */
function workRow(status, work, queue) {
  const { name, kind } = work;
  const about = [
    kind,
    work.concurrency && kind !== "one-time" && `${work.concurrency} at a time`,
    work.global_concurrency && `${work.global_concurrency} on all hosts`,
    work.rate,
  ];
  const title = kind === "workflow" ? link("workflows", { name }, name) : queue ? link("jobs", { queue: name }, name) : name;
  const cells = [
    [title, h("small", {}, about.filter(Boolean).join(" · ")), work.error && h("small.error", {}, work.error)],
    String(work.priority),
    badge(activity(work, queue)),
    ...(queue ? countCells(queue) : [null, work.running > 0 && number(work.running), null, null, null, null]),
    [
      kind === "queue" && button("Add", () => addJob(status, name), { "aria-label": `Add a job to ${name}` }),
      kind === "workflow" && button("Start", () => startWorkflow(status, name), { "aria-label": `Start ${name}` }),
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
  return queue?.ready ? "waiting" : "idle";
}

/** A queue that no host has ever had a work for. @param {Status} status @param {Queue} queue */
function strayRow(status, queue) {
  const { name, paused, total_claimed: served } = queue;
  const title = [link("jobs", { queue: name }, name), h("small", {}, served ? "answered over HTTP" : "no work has this name")];
  const state = paused ? "paused" : !served ? "no host" : queue.running ? "running" : queue.ready ? "waiting" : "idle";
  const buttons = [
    served > 0 && button("Add", () => addJob(status, name), { "aria-label": `Add a job to ${name}` }),
    (served > 0 || paused) && !status.paused && pauseButton(paused, name),
  ];
  return { key: name, cells: [title, null, badge(state), ...countCells(queue), buttons] };
}

/** @param {Status} status */
function schedules(status) {
  const rows = status.works.filter((work) => work.schedule).map(({ name, schedule, next_run }) => ({
    key: name,
    cells: [link("jobs", { queue: name }, name), code(schedule ?? ""), next_run && relative(next_run)],
  }));
  return card("Schedules", rows.length
    ? table(["Work.lead", "Schedule", "Next"], rows)
    : empty("No schedules", "Give a work a ", code('schedule = "0 6 * * *"'), " in ", code("workrole.toml"), "."));
}
