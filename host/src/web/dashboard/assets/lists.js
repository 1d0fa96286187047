// The filters and the pages of a list, which live in the address's query.

import { address } from "./api.js";
import { h } from "./dom.js";
import { link, valuesOf } from "./widgets.js";

export const PAGE_SIZE = 50;
const FIRST_PAGE = { before: "", newer: "" };

/** Links that set one value of the query, and go back to a list's first page.
 * @param {string} path @param {Values} query @param {string} name @param {[value: string, label: Child][]} choices */
export function tabs(path, query, name, choices) {
  const tab = (/** @type {[string, Child]} */ [value, label]) => {
    const href = address(`#/${path}`, { ...query, ...FIRST_PAGE, [name]: value });
    return h("a", { href, "aria-current": (query[name] ?? "") === value && "true" }, label);
  };
  return h("nav.tabs", { key: name, "aria-label": name }, choices.map(tab));
}

/** A form whose fields set the query. @param {string} path @param {Values} query @param {Child[]} fields */
export function filters(path, query, ...fields) {
  const apply = (/** @type {Event} */ event) => {
    event.preventDefault();
    const values = valuesOf(/** @type {HTMLFormElement} */ (event.currentTarget));
    location.hash = address(`#/${path}`, { ...query, ...FIRST_PAGE, ...values });
  };
  const onchange = (/** @type {Event} */ event) => event.target instanceof HTMLSelectElement && apply(event);
  return h("form.filters", { role: "search", onsubmit: apply, onchange }, fields);
}

/** @param {string} name @param {Values} query @param {string} any the label for no choice @param {string[]} values */
export function select(name, query, any, values, prefix = "") {
  const chosen = query[name] ?? "";
  const option = (/** @type {string} */ value) =>
    h("option", { key: value, value, selected: value === chosen }, value ? prefix + value : any);
  return h("select", { name, "aria-label": name }, [...new Set(["", ...values, chosen])].map(option));
}

/** @typedef {{id: number} | {name: string}} Listed */

/** @param {Listed} row */
const cursorOf = (row) => ("id" in row ? String(row.id) : row.name);

/** Gets a page of a list. What has the search as its id, key or name opens the first page, and is left out of its own.
 * @template {Listed} T @param {Values} query @param {(more: Values) => Promise<T[]>} list
 * @returns {Promise<{shown: T[], found: T[]}>} `found` is for the pager */
export async function pageOf({ search, before }, list, cursor = "before") {
  const [found, exact] = await Promise.all([
    list({ [cursor]: before, limit: String(PAGE_SIZE + 1) }),
    search?.trim() ? list({ exact: "true", limit: String(PAGE_SIZE) }) : [],
  ]);
  const page = found.slice(0, PAGE_SIZE);
  const rest = page.filter((row) => !exact.some((it) => cursorOf(it) === cursorOf(row)));
  if (!before) return { shown: [...exact, ...rest], found };
  return { shown: rest.length ? rest : page, found };
}

/** For the way back, the address keeps where each page before this one began. The first began nowhere.
 * @param {string} path @param {Values} query @param {Listed[]} found up to one more than a page */
export function pager(path, query, found, [first, back, next] = ["Newest", "Newer", "Older"]) {
  const last = found.length > PAGE_SIZE && found[PAGE_SIZE - 1];
  const trail = query.newer?.split("\t").slice(0, -1) ?? [];
  const page = (/** @type {string} */ before, /** @type {string[]} */ earlier) =>
    ({ ...query, before, newer: earlier.map((start) => `${start}\t`).join("") });
  return (query.before || last) && h("nav.pager", { key: "pager", "aria-label": "Pages of the list" },
    h("span.actions", {},
      query.before && trail[0] !== "" && link(path, page("", []), `⇤ ${first}`),
      trail.length > 0 && link(path, page(trail[0], trail.slice(1)), `← ${back}`)),
    h("span", {}, last && link(path, page(cursorOf(last), [query.before ?? "", ...trail]), `${next} →`)));
}

/** @param {string | undefined} value @param {string} placeholder */
export const searchBox = (value, placeholder) =>
  [h("input", { type: "search", name: "search", value, placeholder, "aria-label": "Search" }), h("button", {}, "Search")];
