// The list of schedules, in which those that were made at run time can be changed.

import { checkQueue, filledIn, namesOf } from "./actions.js";
import { can, getRecords, post, segment } from "./api.js";
import { ask, outcome } from "./dialog.js";
import { h } from "./dom.js";
import { absolute, number, relative, visible } from "./format.js";
import { oneLine, withTyped } from "./json.js";
import { filters, pageOf, pager, searchBox } from "./lists.js";
import { button, code, empty, field, heading, link, table } from "./widgets.js";

/** @type {Page} */
export async function schedules(status, query) {
  /** @type {{shown: Schedule[], found: Schedule[]}} */
  const { shown, found } = await pageOf(query, (more) => getRecords("schedules", { search: query.search, ...more }), "after");
  const columns = ["Schedule.lead", "When", "For", "Next", "Last", "Skipped.number", "Actions.buttons"];
  const body = [
    heading("Schedules",
      filters("schedules", query, searchBox(query.search, "Name, queue or group")),
      can("admin") && button("Add a schedule", () => edit(status), { class: "primary" })),
    h("section.card.moving", {}, shown.length ? table(columns, shown.map((schedule) => row(status, schedule))) : nothing(query)),
    pager("schedules", query, found, ["First", "Previous", "Next"]),
  ];
  return { title: "Schedules", body };
}

/** @param {Values} query */
function nothing({ search }) {
  if (search) return empty(`No schedule matches “${search}”`);
  return empty("No schedules", "A schedule adds a job or starts a workflow at set times.");
}

/** @param {Status} status @param {Schedule} schedule */
function row(status, schedule) {
  const { name, when, timezone, queue, workflow, group, payload, next_run, last_run, from_code, redacted } = schedule;
  const data = !from_code && !redacted && payload !== "null" && oneLine(payload, 160);
  const cells = [
    [visible(name), from_code && h("small", {}, "from the work's code or configuration")],
    [code(when), timezone && h("small", {}, timezone)],
    [
      queue ? link("jobs", { queue }, queue) : link("workflows", { name: workflow ?? "" }, workflow),
      group && h("small", {}, `group ${visible(group)}`),
      data && h("small", {}, data),
    ],
    next_run && relative(next_run),
    last_run && relative(last_run),
    number(schedule.skipped),
    !from_code && can("admin") && [
      // A form that lacks the payload would replace it.
      !redacted && button("Change…", () => edit(status, schedule), { "aria-label": `Change ${name}` }),
      button("Remove…", () => remove(schedule), { "aria-label": `Remove ${name}` }),
    ],
  ];
  return { key: `${from_code} ${name} ${from_code && when}`, cells };
}

/** @param {Status} status @param {Schedule} [old] */
function edit(status, old) {
  const flows = namesOf(status, "workflow");
  const body = [
    field("Name", { name: "name", value: old?.name, required: true, readonly: Boolean(old) }),
    h("div.fields", {},
      field("When", { name: "when", value: old?.when, required: true, placeholder: "30 2 * * *, or 10m" }),
      field("Time zone", { name: "timezone", value: old?.timezone, placeholder: "UTC" }, Intl.supportedValuesOf("timeZone")),
      field("Queue or workflow", { name: "target", value: old?.queue ?? old?.workflow, required: true }, [...namesOf(status, "queue"), ...flows]),
      field("Group", { name: "group", value: old?.group, placeholder: "none" })),
    field("Payload or input, as JSON", { name: "payload", rows: 4, value: old?.payload, placeholder: "null" }),
  ];
  ask({ title: old ? "Change a schedule" : "Add a schedule", body, verb: "Save", doing: "Saving the schedule" }, async ({ target = "", payload, ...rest }) => {
    const isFlow = flows.includes(target) || old?.workflow === target;
    if (!isFlow) checkQueue(status, target);
    const request = { ...filledIn(rest), [isFlow ? "workflow" : "queue"]: target, exists: Boolean(old), version: old?.version };
    const { name, next_run, warning } = await post("schedules", withTyped(request, "payload", payload));
    return outcome({ warning }, [`Saved ${visible(name)}. `, next_run ? ["It next ticks at ", absolute(next_run), "."] : "It never ticks."]);
  });
}

/** @param {Schedule} schedule */
function remove({ name, version }) {
  const body = h("p", {}, "It ticks no more. The jobs that it has made stay.");
  ask({ title: `Remove ${visible(name)}?`, body, verb: "Remove the schedule", doing: `Removing ${visible(name)}`, danger: true }, async () => {
    await post(`schedules/${segment(name)}/remove`, { version });
    return `Removed ${visible(name)}.`;
  });
}
