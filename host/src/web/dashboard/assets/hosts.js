// The overview's hosts and plugins.

import { can, post } from "./api.js";
import { act } from "./dialog.js";
import { h } from "./dom.js";
import { counted, relative, size, withFullStop } from "./format.js";
import { badge, button, card, code, empty, table } from "./widgets.js";

const MOST_PROCESSES = 5;

/** @param {Host} host */
export const isLive = ({ state }) => !["stopped", "failed", "lost"].includes(state);

/** @param {Status} status */
export function hosts(status) {
  const rows = status.hosts.map((host) => {
    const busy = Object.values(host.running).reduce((sum, runs) => sum + runs, 0);
    const cells = [
      [host.name, h("small", {}, `process ${host.pid} · version ${host.version}`), host.warnings.map((text) => h("small.error", {}, text))],
      badge(stateOf(status, host)),
      isLive(host) && [h("progress", { value: busy, max: host.concurrency, "aria-hidden": "true" }), ` ${busy} of ${host.concurrency}`],
      isLive(host) && processes(host),
      relative(host.heartbeat),
      relative(host.started_at),
    ];
    return { key: host.id, cells };
  });
  return card("Hosts", rows.length
    ? [table(["Host.lead", "State", "Busy slots", "Plugin processes", "Heartbeat", "Started"], rows),
      can("admin") && h("p", {}, button("Reload their configuration", () => act("Waiting for the hosts to reload", reload)))]
    : empty("No host is running", "Start one with ", code("workrole run"), "."));
}

/** @param {Status} status @param {Host} host */
function stateOf(status, host) {
  if (status.degraded && host.state !== "failed") return "unknown";
  return host.silent ? "silent" : host.state;
}

/** The largest first. @param {Host} host */
function processes(host) {
  const all = host.processes.toSorted((one, other) => (other.memory_bytes ?? 0) - (one.memory_bytes ?? 0));
  return [
    all.slice(0, MOST_PROCESSES).map(({ plugin, memory_bytes, runs }) =>
      h("div", {}, file(plugin), h("small", {}, memory_bytes !== null && `${size(memory_bytes)} · `, counted(runs, "run")))),
    all.length > MOST_PROCESSES && h("small", {}, `and ${counted(all.length - MOST_PROCESSES, "smaller one")}`),
  ];
}

/** @param {Reload} answer */
function describeReload({ host, pid, error, needs_restart: keys }) {
  if (error) return withFullStop(`${host} (${pid}) did not reload: ${error}`);
  return `${host} (${pid}) has reloaded${keys.length ? `, but ${keys.join(", ")} needs a restart` : ""}.`;
}

async function reload() {
  /** @type {Reload[]} */
  const answers = await post("reload");
  if (!answers.length) throw new Error("No host is running.");
  const text = answers.map(describeReload).join(" ");
  if (answers.some(({ ok, needs_restart }) => !ok || needs_restart.length)) throw new Error(text);
  return text;
}

/** The files that running hosts have refused, each with the hosts that give each reason. @param {Status} status */
export function refusals(status) {
  const all = status.hosts.filter(isLive).flatMap((host) => host.refused.map((refused) => ({ host: host.name, ...refused })));
  return Array.from(Map.groupBy(all, (it) => it.file), ([path, own]) => ({ path, reasons: Map.groupBy(own, (it) => it.reason) }));
}

/** @param {string} path */
const file = (path) => h("span", { title: path }, path.split(/[\\/]/).at(-1));

/** @param {Status} status */
export function plugins(status) {
  /** @type {Map<string, string[]>} */
  const origins = new Map();
  for (const { origin, name, hosts: served } of status.works) {
    if (served) origins.set(origin, [...(origins.get(origin) ?? []), name]);
  }
  const rows = [
    ...refusals(status).map(({ path, reasons }) => {
      const words = Array.from(reasons, ([reason, own]) => `On ${[...new Set(own.map(({ host }) => host))].join(", ")}: ${reason}`);
      return { key: `refused ${path}`, cells: [[file(path), words.map((text) => h("small.error", {}, text))], badge("refused")] };
    }),
    ...Array.from(origins, ([origin, works]) => ({
      key: origin,
      cells: [[file(origin), h("small", {}, works.join(", "))], badge("loaded")],
    })),
  ];
  return card("Plugins", rows.length
    ? table(["Plugin.lead", "State"], rows)
    : empty("No plugins", "A library dropped into the plugins folder is loaded without a restart."));
}
