// The list of batches.

import { checkQueue, filledIn, namesOf } from "./actions.js";
import { can, get, post, segment } from "./api.js";
import { ask, outcome } from "./dialog.js";
import { h } from "./dom.js";
import { counted, number, relative, visible } from "./format.js";
import { withTyped } from "./json.js";
import { filters, pageOf, pager, searchBox, tabs } from "./lists.js";
import { badge, button, code, empty, field, heading, link, table } from "./widgets.js";

/** @type {Page} */
export async function batches(status, query) {
  /** @type {{shown: Batch[], found: Batch[]}} */
  const { shown, found } = await pageOf(query, (more) => get("batches", { state: query.state, search: query.search, ...more }));
  const columns = ["Batch.lead", "State.state", "Progress", "Done.number", "Dead.number", "Cancelled.number", "Last job", "Opened", "Actions.buttons"];
  const body = [
    heading("Batches"),
    h("div.toolbar", {},
      tabs("batches", query, "state", [["", "all"], ["open", "open"], ["closed", "closed"], ["ended", "ended"]]),
      filters("batches", query, searchBox(query.search, "Batch"))),
    h("section.card.moving", {}, shown.length ? table(columns, shown.map((batch) => row(status, batch))) : nothing(query)),
    pager("batches", query, found),
  ];
  return { title: "Batches", body };
}

/** @param {Values} query */
function nothing({ search, state }) {
  if (search || state) return empty("No batches match", link("batches", {}, "Show all batches"));
  return empty("No batches", "A job that is enqueued with ", code("--batch NAME"), " opens one.");
}

/** @param {Batch} batch */
function stateOf({ state, is_cancelled }) {
  if (!is_cancelled) return state;
  return state === "ended" ? "cancelled" : "stopping";
}

/** @param {Status} status @param {Batch} batch */
function row(status, batch) {
  const { name, state, total, unfinished, is_cancelled } = batch;
  const count = (/** @type {"done" | "dead" | "cancelled"} */ of) =>
    batch[of] ? link("jobs", { batch: name, state: of }, number(batch[of])) : h("span.zero", {}, "0");
  const cells = [
    link("jobs", { batch: name }, visible(name)),
    badge(stateOf(batch)),
    [h("progress", { value: total - unfinished, max: total || 1, "aria-hidden": "true" }), ` ${number(total - unfinished)} of ${number(total)}`],
    count("done"), count("dead"), count("cancelled"),
    lastJob(batch),
    relative(batch.created_at),
    state !== "ended" && [
      can("enqueue", "admin") && button("Close…", () => close(status, name), { disabled: state !== "open", "aria-label": `Close ${name}` }),
      can("admin") && button("Cancel…", () => cancel(batch), { disabled: is_cancelled, "aria-label": `Cancel ${name}` }),
    ],
  ];
  return { key: name, cells };
}

/** Its payload opens with the batch's name. @param {Batch} batch */
function lastJob({ name, state, then: queue }) {
  if (!queue) return state !== "open" && h("span.zero", {}, "none");
  if (state !== "ended") return [queue, h("small", {}, "once all have ended")];
  return link("jobs", { queue, search: can("payloads") ? `{"batch":${JSON.stringify(name)},` : "" }, queue);
}

/** @param {Status} status @param {string} name */
function close(status, name) {
  const body = [
    h("p", {}, "No more jobs come into it from outside. This cannot be undone."),
    field("Queue that gets a job once all have ended", { name: "queue", placeholder: "none" }, namesOf(status, "queue")),
    field("Its data, as JSON", { name: "data", rows: 2, placeholder: "null" }),
  ];
  ask({ title: `Close ${visible(name)}?`, body, verb: "Close the batch", doing: `Closing ${visible(name)}` }, async ({ queue, data }) => {
    checkQueue(status, queue);
    if (!queue && data?.trim()) throw new Error("The data is for the batch's last job. Name its queue, or leave the data out.");
    // oxlint-disable-next-line unicorn/no-thenable -- It is the API's name, and is never awaited.
    const request = queue ? withTyped(filledIn({ then: queue }), "data", data) : {};
    const answer = await post(`batches/${segment(name)}/close`, request);
    return outcome(answer, `The batch ${visible(name)} is ${answer.state}.`);
  });
}

/** @param {Batch} batch */
function cancel({ name, unfinished }) {
  const body = h("p", {}, `It is closed, and what is unfinished is cancelled: ${counted(unfinished, "job")} at present.`);
  ask({ title: `Cancel ${visible(name)}?`, body, verb: "Cancel the batch", doing: `Cancelling ${visible(name)}`, danger: true }, async () => {
    /** @type {Batch} */
    const after = await post(`batches/${segment(name)}/cancel`);
    if (!after.is_cancelled) throw new Error(`The batch ${visible(name)} has ended meanwhile, so nothing was cancelled.`);
    const parts = [
      after.cancelled && `${counted(after.cancelled, "job")} cancelled`,
      after.unfinished && `${counted(after.unfinished, "running job")} asked to stop`,
    ];
    return `Cancelled the batch ${visible(name)}: ${parts.filter(Boolean).join(", and ") || "it had no unfinished job"}.`;
  });
}
