// The latest values that a job or an instance has emitted.

import { can, getRecords } from "./api.js";
import { h } from "./dom.js";
import { counted, excerpt, number, printed } from "./format.js";
import { oneLine } from "./json.js";
import { card, hidden } from "./widgets.js";

const LATEST_EVENTS = 500;
const LONGEST_VALUE = 2000;

/** A stored event never changes, so each is fetched once. `text` is absent where there is nothing to show.
 * @type {{subject: string, lines: {n: number, isValue: boolean, text?: string}[]}} */
let known = { subject: "", lines: [] };

/** @param {StreamEvent} event */
function line({ n, event, data }) {
  if (event === "emitted") return { n, isValue: true, text: oneLine(data, LONGEST_VALUE) };
  if (event !== "retrying") return { n, isValue: false };
  const { step, error } = JSON.parse(data);
  const cause = error ? `, after: ${excerpt(printed(error).trim().replace(/\s+/g, " "))}` : "";
  return { n, isValue: false, text: `${step ? `The step ${step}` : "It"} runs again${cause}` };
}

/** @param {Job | Instance} owner @param {number} last the number of its latest stored event */
async function latestLines({ id, created_at }, last) {
  const subject = `${id} ${created_at}`;
  const start = Math.max(0, last - LATEST_EVENTS);
  const lines = known.subject === subject ? known.lines.filter(({ n }) => n > start) : [];
  for (let after = lines.at(-1)?.n ?? start; after < last;) {
    /** @type {{events: StreamEvent[]}} */
    const { events } = await getRecords(`jobs/${id}/events`, { after: String(after), wait: "0s" });
    // What follows the stored events may yet change, as a dead job's end does when it is retried.
    lines.push(...events.filter(({ n }) => n <= last).map(line));
    after = events.at(-1)?.n ?? last;
  }
  known = { subject, lines };
  return lines;
}

/** @param {Job | Instance} owner */
export async function stream(owner) {
  if (!owner.stream) return null;
  if (!can("payloads")) return card("Stream", hidden());
  const lines = await latestLines(owner, owner.stream.last);
  const shown = lines.filter(({ isValue }) => isValue).length;
  const { emitted } = owner.stream;
  return card("Stream",
    h("small", {}, shown < emitted ? `The latest ${number(shown)} of ${counted(emitted, "value")}.` : `${counted(emitted, "value")}.`),
    h("pre.log", { tabindex: 0 }, h("span", {}, lines.map(({ n, isValue, text }) => text && h(isValue ? "div" : "div.error", { key: n }, text)))),
    h("small.resume", {}, "It holds still while you read. Scroll to its end for new values."));
}
