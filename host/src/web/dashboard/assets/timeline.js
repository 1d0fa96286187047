// An instance's steps and branches, each with a bar for its time.

import { instancePath, post } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { age, counted, duration, excerpt, printed, visible } from "./format.js";
import { badge, button, code, empty, field, link, table, tone } from "./widgets.js";

const LATEST_ROWS = 200;
/** The start of a step that is quicker than this is saved with its end. */
const RESOLUTION = 100;
const ENDS = new Set(["done", "failed", "timed-out", "cancelled", "compensated", "compensation-failed"]);
const COMPENSATION = new Set(["compensating", "compensated", "compensation-failed"]);
/** These events neither begin nor end a step. */
const ASIDES = new Set(["signalled", "rejected", "reminded"]);

/** One try at a step, or at its compensation; without entries, a branch or a set of them. Times are ages in milliseconds.
 * @typedef {{step: string, entries: HistoryEntry[], from: number, to: number, isOpen: boolean}} Span */

/** In the order in which they began. @param {Instance} instance */
function spansOf({ history, finished_at }) {
  /** @type {Span[]} */
  const spans = [];
  /** @type {Map<string, Span>} */
  const open = new Map();
  /** @param {Span} span @param {Time} time */
  const close = (span, time) => {
    Object.assign(span, { to: age(time), isOpen: false });
    open.delete(span.step);
  };
  for (const entry of history) {
    const { step, event, at } = entry;
    // The instance has ended, or begins anew, and so have the steps that it stood at.
    if (!step && (ENDS.has(event) || event === "restarted")) for (const span of open.values()) close(span, at);
    if (!step || ASIDES.has(event)) continue;
    let span = open.get(step);
    if (!span) {
      span = { step, entries: [], from: age(at), to: finished_at ? age(finished_at) : 0, isOpen: true };
      open.set(step, span);
      spans.push(span);
    }
    span.entries.push(entry);
    if (ENDS.has(event)) close(span, at);
  }
  return spans;
}

/** Puts the steps of a branch, whose names are like `race/0/ask`, under a row for it.
 * @param {Span[]} spans @param {number} depth of the names' parts that they share @returns {Span[]} */
function nested(spans, depth) {
  const prefix = (/** @type {Span} */ { step }) => step.split("/", depth + 1).join("/");
  const inner = Map.groupBy(spans.filter((span) => span.step !== prefix(span) && !isCompensation(span)), prefix);
  return spans.flatMap((span) => {
    const step = prefix(span);
    const within = isCompensation(span) ? undefined : inner.get(step);
    if (!within) return step === span.step || isCompensation(span) ? [span] : [];
    inner.delete(step);
    const from = Math.max(...within.map((it) => it.from));
    const to = Math.min(...within.map((it) => it.to));
    const head = span.step === step ? span : { step, entries: [], from, to, isOpen: within.some((it) => it.isOpen) };
    return [head, ...nested(within, depth + 1)];
  });
}

/** @param {Span} span */
const isCompensation = ({ entries }) => COMPENSATION.has(entries[0]?.event);

/** @param {Span} span */
function stateOf({ entries, isOpen }) {
  const event = entries.at(-1)?.event ?? "";
  if (isOpen) return event === "started" ? "running" : event;
  return !event || ENDS.has(event) ? event : "abandoned";
}

/** @param {Span} span */
function label(span) {
  const { step, entries } = span;
  const parts = isCompensation(span) ? [step] : step.split("/");
  const name = parts.length % 2 ? parts.at(-1) : `branch ${parts.at(-1)}`;
  const last = entries.at(-1);
  const attempts = entries.filter(({ event }) => event === "retrying").length + (last?.event === "retrying" ? 0 : 1);
  let block = h("div.step", {},
    isCompensation(span) ? `compensation of ${step}` : name,
    (attempts > 1 || last?.event === "retrying") && h("small", {}, counted(attempts, "attempt")),
    last?.error ? h("small.error", {}, excerpt(printed(last.error))) : last && last.data !== "null" && h("small", {}, excerpt(last.data)));
  for (let depth = 1; depth < parts.length; depth += 1) block = h("div.nested", {}, block);
  return block;
}

/** @param {Instance} instance @param {string} step */
function fork(instance, step) {
  const { name, key } = instance;
  const body = [
    h("p", {}, "A new instance takes over the input and the steps that had ended before ", code(step), ", and runs on from there. ",
      `${visible(key)} is untouched, and only it compensates those steps.`),
    field("Key of the new instance", { name: "key", value: `${key}-fork`, required: true }),
  ];
  ask({ title: `Fork ${visible(key)}?`, body, verb: "Start the fork", doing: `Forking ${visible(key)}` }, async ({ key: forked = "" }) => {
    await post(`${instancePath(instance)}/fork`, { from: step, as: forked });
    location.hash = `#/${instancePath({ name, key: forked })}`;
    return `Started ${visible(forked)} from the step ${step} of ${visible(key)}.`;
  });
}

/** @param {Instance} instance @param {Values} query */
export function timeline(instance, query) {
  const spans = nested(spansOf(instance), 0);
  if (!spans.length) return empty("It has taken no step");
  const earlier = query.steps === "all" ? 0 : Math.max(0, spans.length - LATEST_ROWS);
  const shown = spans.slice(earlier);
  const start = Math.max(...shown.map(({ from }) => from));
  const end = Math.min(...shown.map(({ to }) => to));
  const share = (/** @type {number} */ ms) => `${((100 * Math.max(0, ms)) / (start - end || 1)).toFixed(2)}%`;
  const rows = shown.map((span, index) => {
    const { step, from, to } = span;
    const state = stateOf(span);
    const bar = h(`svg.${state ? tone(state) : "plain.branch"}`, { role: "img", "aria-label": `from ${duration(start - from)} after the first step` },
      h("rect", { x: share(start - from), width: share(Math.max(from - to, (start - end) / 2000, 0.001)), y: "15%", height: "70%" }));
    const isStep = !isCompensation(span) && step.split("/").length % 2 === 1;
    const action = isStep && instance.actions.includes("fork") && button("Fork…", () => fork(instance, step), { "aria-label": `Fork from ${step}` });
    return { key: `${step} ${earlier + index}`, cells: [label(span), state && badge(state), bar, from - to < RESOLUTION ? "< 0.1s" : duration(from - to), action] };
  });
  return [
    earlier > 0 && h("p", {}, link(instancePath(instance), { ...query, steps: "all" }, `Show ${counted(earlier, "earlier step")}`)),
    h("div.steps.moving", {}, table(["Step.lead", "State", "When.wide", "Took.number", "Actions.buttons"], rows)),
  ];
}
