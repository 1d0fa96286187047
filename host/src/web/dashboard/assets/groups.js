// A queue's groups, the largest first.

import { liftButton, pauseButton } from "./actions.js";
import { get, segment } from "./api.js";
import { h } from "./dom.js";
import { counted, localised, number, visible } from "./format.js";
import { filters, searchBox, tabs } from "./lists.js";
import { empty, heading, link, table } from "./widgets.js";

/** @type {Page} */
export async function groups(_status, query, queue) {
  const path = `queues/${segment(queue)}`;
  const search = query.search?.trim();
  const onlyHeld = query.only === "held";
  /** @type {Groups} */
  const { total, total_held, largest, held } = await get(`${path}/groups`, { search });
  const shown = onlyHeld ? held : largest;
  const all = onlyHeld ? total_held : total;
  const columns = ["Group.lead", "Ready.number", "Scheduled.number", "Running.number", "Held because.wide", "Actions.buttons"];
  const count = all > shown.length ? `The largest ${shown.length} of ${counted(all, "group")}. Search for any other.` : `${counted(all, "group")}.`;
  const title = `Groups of ${queue}`;
  const body = [
    heading(title, link("jobs", { queue }, "Its jobs")),
    h("div.toolbar", {},
      tabs(path, query, "only", [["", ["all ", h("small", {}, number(total))]], ["held", ["held ", h("small", {}, number(total_held))]]]),
      filters(path, query, searchBox(query.search, "Group"))),
    h("section.card.moving", {}, shown.length ? [table(columns, shown.map((group) => row(queue, group))), h("small", {}, count)] : nothing(onlyHeld, search)),
  ];
  return { title, body };
}

/** @param {boolean} onlyHeld @param {string | undefined} search */
function nothing(onlyHeld, search) {
  if (onlyHeld) return empty(search ? `No held group matches “${search}”` : "No held group");
  return empty(search ? `No group with unfinished jobs or a pause matches “${search}”` : "No unfinished job has a group");
}

/** @param {string} queue @param {Group} group */
function row(queue, group) {
  const { name, ready, scheduled, running, paused, held } = group;
  const cells = [
    link("jobs", { queue, group: name }, visible(name)),
    ...[ready, scheduled, running].map(number),
    held && localised(held),
    [liftButton(group, queue, name), pauseButton(paused, queue, name)],
  ];
  return { key: name, cells };
}
