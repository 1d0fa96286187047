// One workflow instance: what it waits for, and its history as a timeline.

import { getRecords, instancePath, post } from "./api.js";
import { act, ask, submitter } from "./dialog.js";
import { h } from "./dom.js";
import { counted, duration, age, relative } from "./format.js";
import { withTyped } from "./json.js";
import { badge, button, card, errorBlock, facts, field, heading, jsonBlock, link, moment, notice, tone } from "./widgets.js";
import { badges, doing } from "./workflows.js";

const LATEST_EVENTS = 200;

/** @type {Page} */
export async function workflow(_status, query, name, key) {
  const path = instancePath({ name, key });
  /** @type {Instance} */
  const instance = await getRecords(path);
  const { state, history } = instance;
  const isOpen = ["running", "waiting", "parked"].includes(state);
  const hidden = query.events === "all" ? 0 : Math.max(0, history.length - LATEST_EVENTS);
  const body = [
    heading([key, " ", badges(instance)],
      ["failed", "timed-out", "parked"].includes(state) && button("Retry", () => retry(path)),
      isOpen && button("Cancel", () => cancel(path, key))),
    h("div", { key: "now" }, instance.at.map(standing), instance.error && notice("bad", instance.error)),
    h("div.detail", { key: "detail" },
      card("Timeline",
        hidden > 0 && h("p", {}, link(path, { events: "all" }, `Show ${counted(hidden, "earlier event")}`)),
        h("ol.timeline", {}, history.slice(hidden).map((entry, index) => event(entry, hidden + index)))),
      h("div", {},
        isOpen && card("Send a signal", signalForm(path, instance)),
        state === "done" && card("Result", jsonBlock(instance.result)),
        card("Input", jsonBlock(instance.input)),
        card("Details", facts({
          Workflow: link("workflows", { name }, name),
          Job: link(`jobs/${instance.job}`, {}, `#${instance.job}`),
          Started: moment(instance.created_at),
          "Last moved": moment(instance.moved_at),
          Finished: moment(instance.finished_at),
        })))),
  ];
  return { title: `${key} · ${name}`, body };
}

/** @param {OpenStep} open */
const standing = (open) => notice("soon", doing(open), ", for ",
  h("time", { datetime: open.since, title: open.since }, duration(Math.max(1000, age(open.since)))), " so far.",
  open.until && [" Its timer is due ", relative(open.until), "."]);

/** @param {HistoryEntry} entry @param {number} index */
const event = (entry, index) => h(`li.${tone(entry.event)}`, { key: index },
  h("header", {},
    entry.step && h("strong", {}, entry.step),
    badge(entry.event),
    entry.job !== null && link(`jobs/${entry.job}`, {}, `job ${entry.job}`),
    h("span.when", {}, moment(entry.at))),
  entry.data !== "null" && jsonBlock(entry.data),
  entry.error && errorBlock(entry.error));

/** @param {string} path @param {Instance} instance */
function signalForm(path, instance) {
  const awaited = instance.at.flatMap((open) => open.signal ?? []);
  const send = async (/** @type {Values} */ { signal, data }) => {
    await post(`${path}/signal`, withTyped({ signal }, "data", data));
    return `Sent the signal ${signal}.`;
  };
  return h("form", { onsubmit: submitter(send, (form) => form.reset()) },
    field("Signal", { name: "signal", value: awaited[0], required: true }, awaited),
    field("Data, as JSON", { name: "data", rows: 3, placeholder: "null" }),
    h("div.actions", {}, h("button.primary", {}, "Send")));
}

/** @param {string} path */
const retry = (path) => act(async () => {
  await post(`${path}/retry`);
  return "The instance runs again.";
});

/** @param {string} path @param {string} key */
function cancel(path, key) {
  const body = h("p", {}, "The steps that it has taken are compensated. This cannot be undone.");
  ask({ title: `Cancel ${key}?`, body, verb: "Cancel the instance", danger: true }, async () => {
    await post(`${path}/cancel`);
    return `Cancelled ${key}.`;
  });
}
