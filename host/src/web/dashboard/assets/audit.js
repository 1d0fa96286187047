// The audit trail.

import { get } from "./api.js";
import { h } from "./dom.js";
import { absolute, number } from "./format.js";
import { PAGE_SIZE, filters, pager, searchBox } from "./lists.js";
import { empty, heading, table } from "./widgets.js";

/** @type {Page} */
export async function audit(_status, query) {
  /** @type {AuditEntry[]} */
  const found = await get("audit", { search: query.search, before: query.before, limit: String(PAGE_SIZE + 1) });
  const rows = found.slice(0, PAGE_SIZE).map(({ id, at, who, via, did, what, jobs }) =>
    ({ key: id, cells: [[who, h("small", {}, via)], did, what, jobs !== null && number(jobs), absolute(at)] }));
  const body = [
    heading("Audit trail", filters("audit", query, searchBox(query.search, "Who, or what"))),
    h("section.card", {}, rows.length ? table(["Who.lead", "Did", "What.wide", "Jobs.number", "When"], rows) : nothing(query)),
    pager("audit", query, found),
  ];
  return { title: "Audit trail", body };
}

/** @param {Values} query */
function nothing({ search }) {
  if (search) return empty(`No entry matches “${search}”`);
  return empty("Nobody has changed anything", "Pauses, retries, cancels, deletions, signals, limits, schedules and reloads are listed here.");
}
