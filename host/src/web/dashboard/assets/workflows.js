// The list of workflow instances.

import { namesOf } from "./actions.js";
import { can, getRecords, instancePath, post } from "./api.js";
import { ask, outcome } from "./dialog.js";
import { h } from "./dom.js";
import { age, excerpt, relative, visible } from "./format.js";
import { withTyped } from "./json.js";
import { filters, pageOf, pager, searchBox, select, tabs } from "./lists.js";
import { badge, button, code, empty, field, heading, link, table } from "./widgets.js";

const STATES = ["running", "waiting", "parked", "compensating", "done", "failed", "timed-out", "cancelled"];

/** An unfinished instance that has not moved for this long is marked. */
export const STALLED = { text: "1 day", ms: 86_400_000 };

/** @param {Instance} instance */
const isStalled = ({ finished_at, moved_at }) => !finished_at && age(moved_at) >= STALLED.ms;

/** @param {Instance} instance */
export const badges = (instance) => [badge(instance.state), isStalled(instance) && [" ", badge("stalled")]];

/** What an instance does at a step. @param {OpenStep} open */
export function doing({ step, kind, signal }) {
  if (signal) return ["Waits for the signal ", code(signal)];
  if (kind.startsWith("call to ")) return ["Waits for an answer from ", code(kind.slice("call to ".length))];
  if (kind.startsWith("child ")) return ["Waits for a child of ", code(kind.slice("child ".length))];
  const verbs = new Map([["sleep", "Sleeps"], ["sleep until", "Sleeps"], ["race", "Races"], ["batch", "Waits for its batch"], ["set of branches", "Runs branches"]]);
  return [verbs.has(kind) ? `${verbs.get(kind)} at ` : "Runs the step ", code(step)];
}

/** @type {Page} */
export async function workflows(status, query) {
  const { name, state, stalled, search } = query;
  const list = (/** @type {Values} */ more) => getRecords("workflows", { name, state, stalled, search, brief: "true", ...more });
  /** @type {{shown: Instance[], found: Instance[]}} */
  const { shown, found } = await pageOf(query, list);
  const columns = ["Key.lead", "State", "Workflow", "Now.wide", "Last moved", "Started"];
  const body = [
    heading("Workflows", can("enqueue") && button("Start a workflow", () => startWorkflow(status, name), { class: "primary" })),
    h("div.toolbar", { key: "toolbar" },
      tabs("workflows", query, "state", [["", "all"], ...STATES.map((one) => /** @type {[string, Child]} */ ([one, one]))]),
      filters("workflows", query,
        select("name", query, "Every workflow", namesOf(status, "workflow")),
        select("stalled", query, "Stalled or not", ["10 minutes", "1 hour", STALLED.text, "7 days"], "Stalled for "),
        searchBox(search, "Key"))),
    h("section.card", {}, shown.length ? table(columns, shown.map(row)) : nothing(query)),
    pager("workflows", query, found),
  ];
  return { title: "Workflows", body };
}

/** @param {Instance} instance */
function row(instance) {
  const cells = [
    link(instancePath(instance), {}, excerpt(visible(instance.key))),
    badges(instance),
    instance.name,
    [instance.at.slice(0, 3).map((open) => h("div", {}, doing(open))), instance.error && !instance.redacted && h("small.error", {}, instance.error)],
    relative(instance.moved_at),
    relative(instance.created_at),
  ];
  return { key: instance.id, cells, tone: isStalled(instance) && "stalled" };
}

/** @param {Values} query */
function nothing({ name, state, stalled, search, before }) {
  return name || state || stalled || search || before
    ? empty("No instances match", link("workflows", {}, "Show all instances"))
    : empty("No workflow instances yet", can("enqueue") ? "Start one here, or with " : "Start one with ", code("workrole workflow start NAME --key KEY JSON"), ".");
}

/** @param {Status} status @param {string} workflow */
export function startWorkflow(status, workflow = "") {
  const body = [
    field("Workflow", { name: "name", value: workflow, required: true }, namesOf(status, "workflow")),
    field("Key", { name: "key", required: true, placeholder: "order-1042", autofocus: Boolean(workflow) }),
    field("Input, as JSON", { name: "input", rows: 5, placeholder: "null" }),
  ];
  ask({ title: "Start a workflow", body, verb: "Start", doing: "Starting the instance" }, async ({ name = "", key = "", input }) => {
    const started = await post("workflows", withTyped({ name, key }, "input", input));
    if (!started.created) throw new Error(`Nothing was started: ${name} has an instance with this key. Choose another.`);
    location.hash = `#/${instancePath({ name, key })}`;
    return outcome(started, `Started the instance ${visible(key)} of ${name}.`);
  });
}
