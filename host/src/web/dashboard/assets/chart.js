// The overview's graphs, from the store's samples.

import { h } from "./dom.js";
import { duration, rough } from "./format.js";

const MINUTE = 60_000;
const MOST_POINTS = 170;
/** Less time than this gives no rate. */
const SHORTEST = 500;
/** @type {[string, number][]} */
const PERIODS = [["s", 1000], ["min", MINUTE], ["h", 60 * MINUTE], ["d", 1440 * MINUTE]];

/** What each choice covers, and the samples that it is drawn from. @type {Record<string, {ms: number, span: string, step: number}>} */
export const SPANS = {
  "1m": { ms: MINUTE, span: "15m", step: 2000 },
  "5m": { ms: 5 * MINUTE, span: "15m", step: 2000 },
  "15m": { ms: 15 * MINUTE, span: "15m", step: 2000 },
  "1d": { ms: 1440 * MINUTE, span: "1d", step: 10 * MINUTE },
  "7d": { ms: 10_080 * MINUTE, span: "7d", step: 60 * MINUTE },
};

/** Samples that follow each other with no gap, and are drawn as one. @typedef {{from: number, to: number, samples: Sample[]}} Point */

/** @param {Sample[]} samples @param {keyof Sample["measured"]} figure */
const sum = (samples, figure) => samples.reduce((total, { measured }) => total + measured[figure], 0);

/** For each millisecond. @param {"done" | "failed"} figure */
const rate = (figure) => (/** @type {Sample[]} */ samples) =>
  (sum(samples, "ms") < SHORTEST ? undefined : sum(samples, figure) / sum(samples, "ms"));

/** In the shortest period in which it does not round to nothing. @param {string} noun */
const showRate = (noun) => (/** @type {number} */ value) => {
  const [unit, ms] = PERIODS.find(([, period]) => value * period >= 0.2) ?? PERIODS[0];
  return [rough(value * ms), `${noun} / ${unit}`];
};

/** Of the jobs that have started. @param {Sample[]} samples */
const meanWait = (samples) => sum(samples, "waited_ms") / (sum(samples, "claimed") || 1);

/** `show` gives a figure and its unit. `now` is for what is a peak in the graph.
 * @type {{title: string, colour: string, show: (value: number) => string[], measure: (samples: Sample[]) => number | undefined, now?: (latest: Sample) => number}[]} */
const CHARTS = [
  { title: "Throughput", colour: "good", show: showRate("done"), measure: rate("done") },
  { title: "Failures", colour: "bad", show: showRate("failed"), measure: rate("failed") },
  {
    title: "Waiting time",
    colour: "warn",
    show: (value) => [duration(value), "since due"],
    measure: (samples) => Math.max(meanWait(samples), ...samples.map((it) => it.peak_oldest_ready_ms)),
    now: (latest) => Math.max(meanWait([latest]), latest.oldest_ready_ms),
  },
  {
    title: "Backlog",
    colour: "soon",
    show: (value) => [rough(value), "ready"],
    measure: (samples) => Math.max(...samples.map((it) => it.peak_ready)),
    now: (latest) => latest.ready,
  },
];

/** The periods in which a host has measured. Steps are fixed to the clock, so that the past keeps its shape as it
 * moves left. @param {Sample[]} samples @param {number} step @returns {Point[][]} */
function segments(samples, step) {
  /** @type {Point[][]} */
  const all = [];
  for (const sample of samples) {
    const to = Date.parse(sample.at);
    const point = { from: to - sample.measured.ms, to, samples: [sample] };
    const segment = all.at(-1) ?? [];
    const before = segment.at(-1);
    if (!before || point.from - before.to > step / 10) {
      all.push([point]);
      continue;
    }
    const isSameStep = Math.floor(before.to / step) === Math.floor(to / step);
    // A sliver of time would make a peak of one job.
    const isSliver = before.to - before.from < step / 3 || (sample === samples.at(-1) && to - point.from < step / 3);
    if (isSameStep || isSliver) segment[segment.length - 1] = { from: before.from, to, samples: [...before.samples, sample] };
    else segment.push(point);
  }
  return all;
}

/** @param {Recent} recent @param {{ms: number, step: number}} choice @param {Time} now */
export function charts({ samples, latest }, choice, now) {
  const end = Date.parse(latest?.at ?? now);
  const start = samples.length ? Date.parse(samples[0].at) - samples[0].measured.ms : end;
  // A young store's few samples fill the width.
  const span = Math.min(choice.ms, (Math.floor((end - start) / MINUTE) + 1) * MINUTE);
  const step = Math.ceil(span / MOST_POINTS / choice.step) * choice.step;
  const measured = segments(samples.filter(({ at }) => Date.parse(at) > end - span), step);
  const x = (/** @type {number} */ time) => Math.max(0, 100 - ((end - time) / span) * 100);
  const when = (/** @type {number} */ time) => new Date(time)[choice.step < MINUTE ? "toLocaleTimeString" : "toLocaleString"]();
  /** @param {string} kind @param {number} from @param {number} to @param {string} words */
  const column = (kind, from, to, words) =>
    h(`rect.${kind}`, { key: `${kind} ${to}`, x: x(from), width: Math.max(0, x(to) - x(from)), height: 100 },
      h("title", {}, `${when(from)} to ${when(to)}: ${words}`));
  const gaps = measured.flatMap((segment, index) => {
    const to = measured[index + 1]?.[0].from ?? (latest ? undefined : end);
    return to ? [{ from: segment[segment.length - 1].to, to }] : [];
  });

  return h("div.charts", { key: "charts" }, CHARTS.map(({ title, colour, show, measure, now: present }) => {
    const lines = measured.map((segment) => segment.flatMap((point) => {
      const value = measure(point.samples);
      return value === undefined ? [] : [{ ...point, value }];
    })).filter((line) => line.length);
    const peak = Math.max(0, ...lines.flat().map(({ value }) => value));
    const y = (/** @type {number} */ value) => (99 - (value / (peak || 1)) * 94).toFixed(2);
    const paths = lines.map((line) => [{ to: line[0].from, value: line[0].value }, ...line].map(({ to, value }) => `${x(to).toFixed(2)},${y(value)}`));
    const value = latest ? present?.(latest) ?? measure([latest]) : undefined;
    const [figure, unit] = value === undefined ? ["–", "not measured"] : show(value);
    const most = lines.length ? show(peak).join(" ") : "unknown";
    const summary = `${title}: ${figure} ${unit} now, and at most ${most} in the last ${duration(span)}`;
    return h(`figure.card.chart.${colour}`, {},
      h("figcaption", {}, h("h2", {}, title), h("strong", {}, figure), " ", h("small", {}, unit)),
      h("small.peak", {}, `peak ${most}`),
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": summary },
        h("path.grid", { d: "M0,5H100M0,52H100M0,99H100" }),
        gaps.map(({ from, to }) => column("gap", from, to, "no host has measured this")),
        h("path.area", { d: paths.map((path) => `M${path.join(" ")}V100H${path[0].split(",")[0]}Z`).join("") }),
        h("path.line", { d: paths.map((path) => `M${path.join(" ")}`).join("") }),
        lines.flat().map((point) => column("point", point.from, point.to, show(point.value).join(" ")))),
      h("footer", {}, h("small", {}, `${duration(span)} ago`), h("small", {}, "now")));
  }));
}
