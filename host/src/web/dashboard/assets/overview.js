// The first page: what needs attention, how work flows, and the works in the order that they run.

import { addJob, namesOf, pauseButton } from "./actions.js";
import { can, get, getRecords } from "./api.js";
import { SPANS, charts } from "./chart.js";
import { h } from "./dom.js";
import { counted, number, relative } from "./format.js";
import { hosts, plugins, refusals } from "./hosts.js";
import { tabs } from "./lists.js";
import { button, card, code, empty, heading, link, notice, table, tone } from "./widgets.js";
import { STALLED } from "./workflows.js";
import { STATES, takesJobs, works } from "./works.js";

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

/** @param {Status} status @param {boolean} stalled */
function attention(status, stalled) {
  // While the store takes no writes, every host looks silent.
  const down = status.degraded ? [] : status.hosts.filter((host) => host.missing).map(({ name }) => name);
  const refused = refusals(status);
  const known = new Map(status.works.map((work) => [work.name, work]));
  const isUnserved = (/** @type {Queue} */ { name, ready, total_claimed }) => {
    const work = known.get(name);
    const isServed = work ? work.hosts > 0 && takesJobs(work) : total_claimed > 0;
    return ready > 0 && !isServed;
  };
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
