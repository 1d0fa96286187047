// One workflow instance: what it waits for, and its history as a timeline.

import { can, get, getRecords, instancePath, post } from "./api.js";
import { act, ask, outcome, submitter } from "./dialog.js";
import { h } from "./dom.js";
import { absolute, age, counted, duration, localised, printed, relative, visible, withFullStop } from "./format.js";
import { withTyped } from "./json.js";
import { leaving } from "./places.js";
import { stream } from "./stream.js";
import { timeline } from "./timeline.js";
import { badge, button, card, code, errorBlock, facts, field, heading, hidden, jsonBlock, link, moment, notice, tone } from "./widgets.js";
import { badges, doing } from "./workflows.js";

const LATEST_EVENTS = 200;
const LATEST_SIGNALS = 20;
const MOST_OPEN_STEPS = 5;

/** @type {Page} */
export async function workflow(status, query, name, key) {
  const path = instancePath({ name, key });
  /** @type {[Instance, {why: string}]} */
  const [instance, { why }] = await Promise.all([getRecords(path), get(`${path}/why`)]);
  const { state, history, signals, children, parent_instance: parent, redacted, actions } = instance;
  const obstacle = state === "waiting" && obstacleOf(status, name);
  const earlier = query.events === "all" ? 0 : Math.max(0, history.length - LATEST_EVENTS);
  const body = [
    heading([visible(key), " ", badges(instance)], can("admin") && [
      button("Delete…", () => erase(path, instance), { disabled: !actions.includes("delete") }),
      button("Retry", () => retry(path, instance), { disabled: !actions.includes("retry") }),
      button("Cancel", () => cancel(path, instance), { disabled: !actions.includes("cancel") }),
    ]),
    h("div", { key: "now" },
      instance.at.slice(0, MOST_OPEN_STEPS).map(openStep),
      instance.at.length > MOST_OPEN_STEPS && notice("soon", `And ${counted(instance.at.length - MOST_OPEN_STEPS, "more open step")}, in the timeline.`),
      ["running", "compensating", "cancelled"].includes(state) && h(state === "cancelled" ? "p.notice.plain" : "p.notice.busy", { id: "why" }, localised(why)),
      obstacle && notice("warn", obstacle, ", so neither a signal nor a timer moves this instance."),
      instance.error && notice("bad", printed(instance.error)),
      state === "parked" && mismatch(instance)),
    h("div.detail.instance", { key: "detail" },
      h("div.first", {},
        actions.includes("signal") && card("Send a signal", signalForm(path, instance)),
        signals.length > 0 && card("Signals that no wait has taken", h("ol.timeline", {}, signals.slice(-LATEST_SIGNALS).map((it) => untakenSignal(it, redacted))),
          signals.length > LATEST_SIGNALS && h("small", {}, `And ${counted(signals.length - LATEST_SIGNALS, "earlier one")}.`))),
      h("div.middle", {},
        card("Timeline", timeline(instance, query)),
        await stream(instance),
        card("History",
          earlier > 0 && h("p", {}, link(path, { ...query, events: "all" }, `Show ${counted(earlier, "earlier event")}`)),
          h("ol.timeline", {}, history.slice(earlier).map((entry, index) => event(instance, entry, earlier + index))))),
      h("div.rest", {},
        state === "done" && !redacted && card("Result", jsonBlock(instance.result)),
        card("Input", redacted ? hidden() : jsonBlock(instance.input)),
        children.length > 0 && card("Children, newest first", children.map((child) => h("p", { key: child.id }, instanceLink(child)))),
        card("Details", facts({
          Workflow: link("workflows", { name }, name),
          Parent: parent && instanceLink(parent),
          Job: jobLink(instance, instance.job),
          Started: moment(instance.created_at),
          "Last moved": moment(instance.moved_at),
          Finished: moment(instance.finished_at),
        })))),
  ];
  return { title: `${key} · ${name}`, body };
}

/** What would keep an instance from running once it is woken. @param {Status} status @param {string} name */
function obstacleOf(status, name) {
  const work = status.works.find((it) => it.name === name);
  if (work?.paused) return `${name} is paused`;
  if (work?.held_until) return [`${name} is held until `, absolute(work.held_until)];
  return !work?.hosts && !status.degraded && `No running host has ${name}`;
}

/** The step that the history has next, beside the one that the code has come to. @param {Instance} instance */
function mismatch({ history }) {
  /** @type {{expected: string | null, met: string | null} | null} */
  const steps = JSON.parse(history.findLast((entry) => entry.event === "parked")?.data ?? "null");
  return steps && h("div.columns", { id: "mismatch" },
    card("The history has next", h("p", {}, steps.expected ? code(steps.expected) : "No step")),
    card("The code has come to", h("p", {}, steps.met ? code(steps.met) : "No step")));
}

/** @param {InstanceLink} other */
const instanceLink = (other) => [link(instancePath(other), {}, `${other.name} ${visible(other.key)}`), " ", badge(other.state)];

/** @param {Instance} instance @param {number} id */
const jobLink = ({ removed_jobs }, id) =>
  removed_jobs.includes(id) ? h("span.zero", {}, `job ${id}, since removed`) : link(`jobs/${id}`, {}, `job ${id}`);

/** What happens when its timer is due, unless that only reminds. @param {OpenStep} open */
function timerEffect({ kind, on_timeout }) {
  if (on_timeout === "continue") return "It goes on without an answer";
  if (on_timeout) return "It ends as timed-out";
  if (kind.startsWith("sleep")) return "It goes on";
  return kind === "step" ? "The step is tried again" : "Its timer is due";
}

/** @param {OpenStep} open */
function timer(open) {
  const { until, on_timeout, deadline } = open;
  if (!until) return null;
  const reminds = on_timeout === "remind" && deadline !== until;
  const effect = reminds ? "A reminder goes out" : timerEffect(open);
  const due = age(until) > 0 ? [" as soon as it runs; that was due ", relative(until)] : [" ", relative(until)];
  return [` ${effect}`, due, ".", reminds && deadline && [" It ends as timed-out ", relative(deadline), "."]];
}

/** @param {OpenStep} open */
const openStep = (open) => notice("soon", doing(open), ", for ",
  h("time", { datetime: open.since, title: open.since }, duration(Math.max(1000, age(open.since)))), " so far.", timer(open));

/** @param {Instance} instance @param {HistoryEntry} entry @param {number} index */
function event(instance, entry, index) {
  // "decision rejected" would read as an answer.
  const word = entry.event === "rejected" ? "unreadable" : entry.event;
  return h(`li.${tone(word)}`, { key: index },
    h("header", {},
      entry.step && h("strong", {}, entry.step),
      badge(word),
      entry.job !== null && jobLink(instance, entry.job),
      h("span.when", {}, moment(entry.at))),
    entry.data !== "null" && jsonBlock(entry.data),
    entry.error && errorBlock(entry.error));
}

/** @param {Instance["signals"][number]} signal @param {boolean | undefined} redacted */
const untakenSignal = ({ name, at, data }, redacted) =>
  h("li.warn", {}, h("header", {}, h("strong", {}, name), h("span.when", {}, moment(at))), !redacted && jsonBlock(data));

/** What was typed stays, unless the signal has done what it was for. @param {string} path @param {Instance} instance */
function signalForm(path, instance) {
  const awaited = instance.at.flatMap((open) => open.signal ?? []);
  const send = async (/** @type {Values} */ { signal, data }) => {
    const { warning, pending } = await post(`${path}/signal`, withTyped({ signal }, "data", data));
    if (pending) return `Sent the signal ${signal} to ${visible(instance.key)}, which reads it when it next runs.`;
    if (warning) throw new Error(`The signal ${signal} is stored, but ${withFullStop(warning)}`);
    return `Sent the signal ${signal} to ${visible(instance.key)}.`;
  };
  return h("form", { onsubmit: submitter(`Sending a signal to ${visible(instance.key)}`, send, (form) => form.reset()) },
    field("Signal", { name: "signal", value: awaited[0], required: true }, awaited),
    field("Data, as JSON", { name: "data", rows: 3, placeholder: "null" }),
    h("div.actions", {}, h("button.primary", {}, "Send")));
}

/** @param {string} path @param {Instance} instance */
function retry(path, { id, key, state, signals }) {
  const done = state === "cancelled" ? `The failed compensations of ${visible(key)} run again.` : `The instance ${visible(key)} runs again.`;
  const working = `Retrying ${visible(key)}`;
  const send = async () => outcome(await post(`${path}/retry`, { id, state }), done);
  if (!signals.length || state === "cancelled") return act(working, send);
  const names = [...new Set(signals.map(({ name }) => name))].slice(0, 10);
  const body = h("p", {}, `It holds ${counted(signals.length, "signal")} that no wait has taken: `, code(names.join(", ")),
    ". A wait for such a name takes the old signal at once, and nobody is asked again.");
  return ask({ title: "Retry with old signals?", body, verb: "Retry the instance", doing: working, danger: true }, send);
}

/** @param {string} path @param {Instance} instance */
function cancel(path, { id, key, state }) {
  const body = h("p", {}, "The steps that it has taken are compensated. This cannot be undone.");
  const question = { title: `Cancel ${visible(key)}?`, body, verb: "Cancel the instance", doing: `Cancelling ${visible(key)}`, danger: true };
  ask(question, async () => {
    const answer = await post(`${path}/cancel`, { id, state });
    const after = await getRecords(path).catch(() => undefined);
    return outcome(answer, after?.state === "cancelled" ? `Cancelled ${visible(key)}.` : `Cancelling ${visible(key)}. It ends once its steps are compensated.`);
  });
}

/** @param {string} path @param {Instance} instance */
function erase(path, { id, key, state }) {
  const body = [
    h("p", {}, "Its input, history and signals are erased, with the jobs of its calls, batches and compensations. Its key is free again. This cannot be undone."),
    h("p", {}, "Its children stay, and so do the jobs that it has only enqueued, such as notices. The audit trail keeps its key."),
  ];
  const question = { title: `Delete ${visible(key)}?`, body, verb: "Delete the instance", doing: `Deleting ${visible(key)}`, danger: true };
  ask(question, async () => {
    const { count } = await leaving("workflows", () => post(`${path}/delete`, { id, state }));
    return `Deleted ${visible(key)}, with ${counted(count, "job")}.`;
  });
}
