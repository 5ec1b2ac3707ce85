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

export function readyWithTrend({ messages_ready, messages_ready_details }) {
  const trend = messages_ready_details?.rate;
  const arrow = trend ? h("small.trend", `${trend > 0 ? "↑" : "↓"} ${rate(Math.abs(trend))}`) : null;
  return [arrow, amount(messages_ready)];
}
