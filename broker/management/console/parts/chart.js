// The last ten minutes, as lines. Series differ in their dashes as well as their colour.

import { h } from "../lib/dom.js";
import { clock, compact, count, rate } from "../lib/format.js";
import { redraw } from "../lib/live.js";
import { card, loaded } from "./widgets.js";

const SPAN_MS = 600_000;
const RATES = { publish: "Publish", confirm: "Confirm", deliver_get: "Deliver", ack: "Ack" };
const LEVELS = { messages_ready: "Ready", messages_unacknowledged: "Unacked" };

let pointedAt = null; // A time. All charts share it, so that they can be read against each other.

export function historyCharts(source, levelsTitle = "Backlog") {
  return h(
    "div.columns",
    card(
      "Message rates",
      loaded(source, (history) => chart(history, RATES, rate)),
    ),
    card(
      levelsTitle,
      loaded(source, (history) => chart(history, LEVELS, count)),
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
  const { timestamps, interval } = history;
  const names = Object.keys(labels);
  const end = timestamps.at(-1) ?? Date.now();
  const top = ceiling(Math.max(0, ...names.flatMap((name) => history[name])));
  const x = (time) => (100 - (100 * (end - time)) / SPAN_MS).toFixed(2);
  const y = (value) => (100 - (100 * value) / top).toFixed(2);
  const pointed = pointedAt === null ? -1 : timestamps.findIndex((time) => time >= pointedAt);

  // A missing sample breaks the line. "h0" makes a lone sample a dot.
  const follows = (place) => timestamps[place] - timestamps[place - 1] <= 1000 * interval;
  const line = (name) =>
    history[name].map((value, at) => `${follows(at) ? "L" : "M"}${x(timestamps[at])} ${y(value)}h0`).join("");
  const entry = (name, place) =>
    h(
      "div",
      h("dt", h("svg.swatch", { viewBox: "0 0 18 4" }, stroke(place, "M1 2H17")), labels[name]),
      h("dd", format(history[name].at(pointed))),
    );
  const stroke = (place, d) => h("path.series", { class: `series-${place}-of-${names.length}`, d });

  const reading = {
    tabindex: 0,
    role: "img",
    "aria-label": `${Object.values(labels).join(", ")} over ten minutes. The arrow keys step through them.`,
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
        h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
        names.map((name, place) => stroke(place, line(name))).reverse(),
        pointed >= 0 && h("path.cursor", { d: `M${x(timestamps[pointed])} 0V100` }),
      ),
      pointed >= 0 && h("span.reading", clock(timestamps[pointed])),
      timestamps.length === 0 && h("span.reading", "No traffic has been recorded yet"),
    ),
    h(
      "div.times",
      [SPAN_MS, SPAN_MS / 2, 0].map((ago) => h("span", clock(end - ago).slice(0, 5))),
    ),
  );
}
