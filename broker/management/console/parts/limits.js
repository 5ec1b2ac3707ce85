// The limits of vhosts and users, and setting them.

import { path, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, rate } from "../lib/format.js";
import { ask } from "./dialog.js";
import { fieldError, input } from "./forms.js";

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

function exactBytes(amount) {
  const power = amount ? UNITS.findLastIndex((_, each) => Number(amount) % 1024 ** each === 0) : 0;
  return power ? `${Number(amount) / 1024 ** power} ${UNITS[power]}` : String(amount);
}

function parseBytes(text) {
  const [, amount, unit] = /^(\d+(?:\.\d+)?) *(\w*)$/.exec(text) ?? [];
  const power = UNITS.findIndex((each) => each.toLowerCase() === (unit?.toLowerCase() || "b"));
  return power < 0 ? NaN : Math.round(amount * 1024 ** power);
}

const WHOLE = {
  shown: count,
  typed: String,
  parse: (text) => (/^\d+$/.test(text) ? Number(text) : NaN),
  example: "500",
};
const RATE = { ...WHOLE, shown: rate };
const SIZE = { shown: bytes, typed: exactBytes, parse: parseBytes, example: "500 MiB or 10 GiB" };

const limit = (label, consequence, kind = WHOLE) => ({ label, consequence, ...kind });

export const LIMITS = {
  "max-connections": limit("Connections", "Further connections are refused."),
  "max-channels": limit("Channels", "Further channels are refused."),
  "max-queues": limit("Queues", "Further queues are refused."),
  "max-bytes": limit("Stored messages", "Publishes are refused, as by a full queue.", SIZE),
  "max-publish-rate": limit("Publishes a second", "Publishers are slowed.", RATE),
};

export const VHOST = { noun: "vhost", limits: ["max-connections", "max-queues", "max-bytes", "max-publish-rate"] };
export const USER = { noun: "user", limits: ["max-connections", "max-channels"] };

export const limitsInWords = (limits = {}) =>
  h(
    "span.pairs",
    Object.entries(limits).map(([key, value]) => h("span", `${LIMITS[key].label}: ${LIMITS[key].shown(value)}`)),
  );

/** Sends only the fields that were edited, so it undoes nobody else's change. */
export function askForLimits({ noun, limits }, name, present = {}) {
  const typed = (key) => (key in present ? LIMITS[key].typed(present[key]) : "");
  const field = (key) =>
    input(key, LIMITS[key].label, {
      value: typed(key),
      placeholder: "No limit",
      hint: `At the limit: ${LIMITS[key].consequence}`,
    });
  function parsed(key, text) {
    const value = text ? LIMITS[key].parse(text) : null;
    if (text && !Number.isSafeInteger(value))
      throw fieldError(key, `Give an amount such as ${LIMITS[key].example}, or nothing.`);
    return [key, value];
  }
  ask({
    title: `Limits of ${noun} ${name}`,
    action: "Save",
    body: () => [h("p", "They hold at once, and take away nothing that is there already."), limits.map(field)],
    async submit(values) {
      const edits = limits
        .filter((key) => values[key].trim() !== typed(key))
        .map((key) => parsed(key, values[key].trim()));
      for (const [key, value] of edits) {
        const target = path`${noun}-limits/${name}/${key}`;
        await (value === null ? request("DELETE", target) : request("PUT", target, { value })).catch((error) => {
          throw fieldError(key, error.message);
        });
      }
      return `The limits of ${name} are saved.`;
    },
  });
}
