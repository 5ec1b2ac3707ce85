// The settings of queues, explained. Each is a policy key, and with "x-" before it an argument.

import { h } from "../lib/dom.js";
import { writeJson } from "../lib/json.js";
import { fieldError, input, jsonObject, select, textarea } from "./forms.js";

const setting = (label, meaning, kind, applies = "queue") => ({ label, meaning, kind, applies });

/** A kind is "number", "text" or a list of choices. */
export const SETTINGS = {
  "message-ttl": setting("Message TTL", "Milliseconds that a message may wait.", "number"),
  expires: setting("Queue expiry", "Milliseconds unused, after which the queue is deleted.", "number"),
  "max-length": setting("Most messages", "The limit on ready messages.", "number"),
  "max-length-bytes": setting("Most bytes", "The limit on the size of what it holds.", "number", "both"),
  overflow: setting("At a limit", "Drop the oldest message (the default), or refuse the newest.", [
    "drop-head",
    "reject-publish",
    "reject-publish-dlx",
  ]),
  "delivery-limit": setting("Delivery limit", "How often a message may be given back.", "number"),
  "dead-letter-exchange": setting("Dead-letter exchange", "Where rejected and expired messages go.", "text"),
  "dead-letter-routing-key": setting(
    "Dead-letter routing key",
    "Replaces their own. It needs a dead-letter exchange.",
    "text",
  ),
  "max-priority": setting("Highest priority", "Up to 255. Higher priorities are delivered first.", "number"),
  "single-active-consumer": setting("Single active consumer", "Delivers to one consumer at a time.", ["true"]),
  "delayed-retry-type": setting("Delayed retry", "Which requeued messages wait first.", ["all", "failed", "returned"]),
  "delayed-retry-min": setting("First retry after", "Milliseconds. A delayed retry needs it.", "number"),
  "message-deduplication": setting("Deduplication", "Stores a repeated message id only once.", ["true"]),
  "order-key": setting("Order by key", "The header whose value keeps messages in order, or routing-key.", "text"),
  "max-age": setting("Retention by age", "Such as 7D or 12h. By default all is kept.", "text", "stream"),
};

// Where this form does more than the setting does.
const FORM_MEANINGS = {
  "dead-letter-routing-key": "Replaces their own. With no exchange given here, it names a queue.",
};

/** The field that a refusal is about. */
export function blameArgument(reason, values) {
  const key = /'x-([a-z-]+)'/.exec(reason)?.[1];
  return key && (values[key] ? key : "arguments");
}

const valueOf = (kind, text) => (kind === "number" ? Number(text) : kind[0] === "true" ? true : text);

/** `present` has the arguments of a queue that exists. Those that no field can hold exactly are left to the JSON. */
export function argumentFields(isStream, present) {
  const others = { ...present };
  if (others["x-dead-letter-routing-key"] && others["x-dead-letter-exchange"] === "")
    delete others["x-dead-letter-exchange"];
  const field = ([key, { label, meaning, kind, applies }]) => {
    if (applies === (isStream ? "queue" : "stream")) return null;
    const text = String(others[`x-${key}`] ?? "");
    const fits = text && valueOf(kind, text) === others[`x-${key}`] && (!Array.isArray(kind) || kind.includes(text));
    if (fits) delete others[`x-${key}`];
    const props = { hint: [FORM_MEANINGS[key] ?? meaning, " ", h("code", `x-${key}`)], value: fits ? text : "" };
    if (Array.isArray(kind)) return select(key, label, [["", "Not set"], ...kind], props);
    return input(key, label, { ...props, type: kind });
  };
  const fields = Object.entries(SETTINGS).map(field);
  const value = Object.keys(others).length ? writeJson(others) : "";
  return h(
    "details",
    { open: Boolean(present) },
    h("summary", isStream ? "Retention and other arguments" : "Limits, dead letters and other arguments"),
    h("div.row", fields),
    textarea("arguments", "Other arguments", { hint: "A JSON object.", rows: 2, value }),
  );
}

export function argumentsFrom(values) {
  const given = jsonObject(values.arguments, "arguments");
  for (const [key, { kind }] of Object.entries(SETTINGS)) {
    if (!values[key]) continue;
    if (`x-${key}` in given) throw fieldError(key, "It is among the other arguments too. Keep one of the two.");
    given[`x-${key}`] = valueOf(kind, values[key]);
  }
  if (values["dead-letter-routing-key"]) given["x-dead-letter-exchange"] ??= "";
  return given;
}
