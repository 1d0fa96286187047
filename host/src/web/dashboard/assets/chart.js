// The overview's graphs, from the host's samples of running totals.

import { h } from "./dom.js";
import { duration, rough } from "./format.js";

const SAMPLE_MS = 2000;
const MOST_POINTS = 75;

/** @typedef {(from: Sample, to: Sample) => number} Measure */

/** @param {Sample} sample */
const at = (sample) => new Date(sample.at).getTime();

/** @param {"done" | "failed"} total @returns {Measure} */
const rate = (total) => (from, to) => ((to[total] - from[total]) * 1000) / (at(to) - at(from));

/** @type {{title: string, colour: string, unit: string, show: (value: number) => string, measure: Measure}[]} */
const CHARTS = [
  { title: "Throughput", colour: "good", unit: "done / s", show: rough, measure: rate("done") },
  { title: "Failures", colour: "bad", unit: "failed / s", show: rough, measure: rate("failed") },
  {
    title: "Waiting time",
    colour: "warn",
    unit: "on average",
    show: duration,
    measure: (from, to) => (to.claimed > from.claimed ? (to.waited_ms - from.waited_ms) / (to.claimed - from.claimed) : 0),
  },
  { title: "Backlog", colour: "soon", unit: "ready", show: rough, measure: (_, to) => to.ready },
];

/** @param {Sample[]} samples @param {number} minutes */
export function charts(samples, minutes) {
  const [start, end] = samples.length ? [at(samples[0]), at(samples[samples.length - 1])] : [0, 0];
  // A young host's few samples fill the width.
  const span = Math.min(minutes, Math.floor((end - start) / 60_000) + 1) * 60_000;
  // Steps are fixed to the clock, so that the past keeps its shape as it moves left.
  const step = Math.ceil(span / MOST_POINTS / SAMPLE_MS) * SAMPLE_MS;
  const steps = new Map(samples.filter((sample) => at(sample) >= end - span - step).map((s) => [Math.floor(at(s) / step), s]));
  const kept = [...steps.values()];
  const x = (/** @type {Sample} */ sample) => 100 - ((end - at(sample)) / span) * 100;

  return h("div.charts", { key: "charts" }, CHARTS.map(({ title, colour, unit, show, measure }) => {
    const points = kept.slice(1).map((to, index) => ({ from: kept[index], to, value: Math.max(0, measure(kept[index], to)) }));
    const peak = Math.max(0, ...points.map(({ value }) => value));
    const line = points.map(({ to, value }) => `${x(to).toFixed(2)},${(99 - (value / (peak || 1)) * 94).toFixed(2)}`).join(" ");
    const latest = points.length ? show(points[points.length - 1].value) : "–";
    const tips = points.map(({ from, to, value }) =>
      h("rect", { key: at(to), x: x(from), width: x(to) - x(from), height: 100 },
        h("title", {}, `${new Date(at(to)).toLocaleTimeString()}: ${show(value)} ${unit}`)));
    const summary = `${title}: ${latest} now, and at most ${show(peak)} in the last ${duration(span)}`;
    return h(`figure.card.chart.${colour}`, {},
      h("figcaption", {}, h("h2", {}, title), h("strong", {}, latest), " ", h("small", {}, unit)),
      h("small.peak", {}, `peak ${show(peak)}`),
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": summary },
        h("path.grid", { d: "M0,5H100M0,52H100M0,99H100" }),
        line && [h("path.area", { d: `M${x(kept[1])},100 ${line} 100,100` }), h("path.line", { d: `M${line}` })],
        tips),
      h("footer", {}, h("small", {}, `${duration(span)} ago`), h("small", {}, "now")));
  }));
}
