// Figures in tables. A zero is quiet, so that the eye finds the others.

import { h } from "../lib/dom.js";
import { count, rate, rateOf } from "../lib/format.js";
import { column } from "./table.js";
import { quiet } from "./widgets.js";

export const amount = (value, format = count) => (value ? format(value) : quiet(format(value)));

export const countColumn = (title, field, kind = "number wide") =>
  column(title, (item) => amount(item[field]), kind, field);

export const rateColumn = (title, name, kind = "number wide") =>
  column(title, (item) => amount(rateOf(item, name), rate), kind, `message_stats.${name}_details.rate`);

/** Over the last minutes, since a queue that is fed in bursts stands still most of the time. */
export function growth({ messages_ready_growth: perSecond }) {
  const perMinute = Math.round(60 * perSecond);
  const pace = Math.abs(perSecond) >= 1 ? rate(Math.abs(perSecond)) : `${Math.abs(perMinute)}/min`;
  return perMinute ? h("small.trend", `${perMinute > 0 ? "↑" : "↓"} ${pace}`) : null;
}

export const readyWithTrend = (queue) => [growth(queue), amount(queue.messages_ready)];
