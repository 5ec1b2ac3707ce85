// The last ten minutes, as lines. Series differ in their dashes as well as their colour.

import { h } from "../lib/dom.js";
import { atLeast, clock, compact, plural, rate } from "../lib/format.js";
import { redraw } from "../lib/live.js";
import { card, loaded } from "./widgets.js";

const SPAN_MS = 600_000;
const RATES = { publish: "Publish", confirm: "Confirm", deliver_get: "Deliver", ack: "Ack" };
const LEVELS = { messages_ready: "Ready", messages_unacknowledged: "Unacked" };

let pointedAt = null; // A time. All charts share it, so that they can be read against each other.

const knownRate = (value, isPartial) => rate(isPartial && !value ? null : value);

/** A queue does not know whether its publishers asked for confirms. */
export function historyCharts(source, levelsTitle, { withConfirms = false } = {}) {
  const rates = { ...RATES, confirm: withConfirms && RATES.confirm };
  return h(
    "div.columns",
    card(
      "Message rates",
      loaded(source, (history) => chart(history, rates, knownRate)),
    ),
    card(
      levelsTitle,
      loaded(source, (history) => chart(history, LEVELS, atLeast)),
    ),
  );
}

/** The least round number that is no less, and has a round half. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return unit * [2, 4, 6, 8, 10].find((step) => step * unit >= value);
}

function pointAt(time) {
  pointedAt = time;
  redraw();
}

function chart(history, labels, format) {
  const { timestamps, interval, queues_without_figures: uncounted = [] } = history; // How many each sample lacks.
  const names = Object.keys(labels).filter((name) => labels[name]);
  const end = timestamps.at(-1) ?? Date.now();
  const top = ceiling(Math.max(0, ...names.flatMap((name) => history[name])));
  const x = (time) => (100 - (100 * (end - time)) / SPAN_MS).toFixed(2);
  const y = (value) => (100 - (100 * value) / top).toFixed(2);
  const pointed = pointedAt === null ? -1 : timestamps.findIndex((time) => time >= pointedAt);

  // A missing sample breaks the line. "h0" makes a lone sample a dot.
  const follows = (at) => timestamps[at] - timestamps[at - 1] <= 1000 * interval;
  const line = (name) => {
    const isKnown = (at) => history[name][at] > 0 || !uncounted[at];
    const point = (value, at) => `${follows(at) && isKnown(at - 1) ? "L" : "M"}${x(timestamps[at])} ${y(value)}h0`;
    return history[name].map((value, at) => (isKnown(at) ? point(value, at) : "")).join("");
  };
  const shade = (lacking, at) =>
    lacking ? `M${x(timestamps[at])} 0V100H${x(timestamps[at] - 1000 * interval)}V0z` : "";
  const lacking = uncounted.at(pointed);
  const entry = (name) =>
    h(
      "div",
      h("dt", h("svg.swatch", { viewBox: "0 0 18 4" }, stroke(name, "M1 2H17")), labels[name]),
      h("dd", format(history[name].at(pointed), lacking)),
    );
  const stroke = (name, d) => h("path.series", { class: name, d });

  const reading = {
    tabindex: 0,
    role: "img",
    "aria-label": `${names.map((name) => labels[name]).join(", ")} over ten minutes. The arrow keys step through them.`,
    onpointermove({ currentTarget, clientX }) {
      const { right, width } = currentTarget.getBoundingClientRect();
      pointAt(end - (SPAN_MS * (right - clientX)) / width);
    },
    onkeydown({ key }) {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (step) pointAt(Math.max(timestamps[0], timestamps.at(pointed) + 1000 * interval * step));
    },
    onpointerleave: () => pointAt(null),
    onblur: () => pointAt(null),
  };
  return h(
    "div.chart",
    h("dl.legend", names.map(entry)),
    h(
      "div.scale",
      [top, top / 2, 0].map((value) => h("span", compact(value))),
    ),
    h(
      "div.plot",
      reading,
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        h("path.uncounted", { d: uncounted.map(shade).join("") }),
        h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
        names.map((name) => stroke(name, line(name))).reverse(),
        pointed >= 0 && h("path.cursor", { d: `M${x(timestamps[pointed])} 0V100` }),
      ),
      h(
        "span.reading",
        pointed >= 0 && `${clock(timestamps[pointed])} `,
        lacking > 0 && `No figures for ${plural(lacking, "queue")}`,
      ),
      timestamps.length === 0 && h("span.reading", "No traffic has been recorded yet"),
    ),
    h(
      "div.times",
      [SPAN_MS, SPAN_MS / 2, 0].map((ago) => h("span", clock(end - ago).slice(0, 5))),
    ),
  );
}
