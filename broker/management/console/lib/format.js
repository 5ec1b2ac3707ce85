// Values as people read them. What is unknown is a dash, never a zero.

import { writeJson } from "./json.js";

const UNKNOWN = "–";
const JSON_DEPTH_MAX = 32; // Indentation grows with the square of the depth.
const HEX_ROW_BYTES = 16;

const numbers = (options) => new Intl.NumberFormat("en", options).format;
const known = (format) => (value) => (value == null ? UNKNOWN : format(Number(value)));
const whole = numbers({ maximumFractionDigits: 0 });
const tenths = numbers({ maximumFractionDigits: 1 });

export const count = known(whole);
export const compact = numbers({ notation: "compact", maximumFractionDigits: 1 });
export const rate = known((value) => `${Math.abs(value) < 100 ? tenths(value) : whole(value)}/s`);
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");
export const moment = known((ms) => new Date(ms).toLocaleString("sv")); // Swedish dates are those of ISO 8601.
export const list = (names) => new Intl.ListFormat("en-GB").format(names);
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);
export const literal = (value) => (typeof value === "string" && value ? value : writeJson(value));
export const atLeast = (amount, isPartial) => (!isPartial ? count(amount) : amount ? `≥ ${count(amount)}` : UNKNOWN);
export const rateOf = (item, name) => item.message_stats?.[`${name}_details`]?.rate;

/** Spells out the parts of a name that would not show. */
export function visible(name) {
  const spelled = (each) => (each === " " ? "␣" : `\\u{${each.codePointAt(0).toString(16)}}`);
  return name.replace(/^[\s\p{DI}]+$|^\s+|\s+$|\s{2,}|\p{Cc}/gu, (run) => [...run].map(spelled).join(""));
}

export const bytes = known((amount) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(amount, 1)) / 10));
  return `${tenths(amount / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const duration = known((seconds) => {
  const units = Object.entries({ d: 86_400, h: 3600, min: 60 });
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${whole(Math.floor(seconds / size))} ${unit}`;
});

/** Null unless it is a JSON object or list. Only white space changes, so long numbers and repeated keys stay. */
export function indentedJson(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return null;
  } catch {
    return null;
  }
  let depth = 0;
  let indented = "";
  const newLine = () => `\n${"  ".repeat(depth)}`;
  for (const [token] of text.matchAll(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[^\s"{}[\],:]+|\S/g)) {
    if (token === "{" || token === "[") {
      if (++depth > JSON_DEPTH_MAX) return null;
      indented += token + newLine();
    } else if (token === "}" || token === "]") {
      depth--;
      indented += newLine() + token;
    } else {
      indented += token === "," ? token + newLine() : token === ":" ? ": " : token;
    }
  }
  return indented;
}

export function hexDump(data) {
  const rows = [];
  for (let at = 0; at < data.length; at += HEX_ROW_BYTES) {
    const row = [...data.subarray(at, at + HEX_ROW_BYTES)];
    const hex = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const text = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : ".")).join("");
    rows.push(`${at.toString(16).padStart(6, "0")}  ${hex.padEnd(3 * HEX_ROW_BYTES)} ${text}`);
  }
  return rows.join("\n");
}
