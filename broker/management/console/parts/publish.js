// Publishing one message by hand.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { exchangePath } from "../lib/route.js";
import { ask } from "./dialog.js";
import { checkbox, fieldError, input, jsonObject, row, textarea } from "./forms.js";
import { inVhost } from "./widgets.js";

const PERSISTENT = 2;
const TRANSIENT = 1;

/** With a `queue`, the message goes straight to it through the default exchange. */
export function askToPublish({ vhost, exchange = "", queue }) {
  ask({
    title: `Publish to ${inVhost({ vhost, name: queue ?? (exchange || "the default exchange") })}`,
    action: "Publish",
    body: () => [
      !queue && input("key", "Routing key"),
      textarea("payload", "Body", { rows: 6 }),
      row(checkbox("persistent", "Persistent", { checked: true }), checkbox("base64", "Decode from base64")),
      h(
        "details",
        h("summary", "Headers and properties"),
        textarea("headers", "Headers", { placeholder: '{"region": "eu"}' }),
        textarea("properties", "Properties", { placeholder: '{"content_type": "application/json", "priority": 5}' }),
      ),
    ],
    blame: (reason) => (/payload/.test(reason) ? "payload" : /propert/i.test(reason) && "properties"),
    async submit(values) {
      const { routed, remarks } = await request("POST", `${exchangePath({ vhost, name: exchange })}/publish`, {
        routing_key: queue ?? values.key,
        payload: values.payload,
        payload_encoding: values.base64 ? "base64" : "string",
        properties: propertiesFrom(values),
      });
      if (!routed) throw new Error("No queue is bound for this message, so it was not stored.");
      return remarks ? ["warning", `Confirmed. ${remarks.join(" ")}`] : "Published and confirmed.";
    },
  });
}

/** Nothing among the properties may silently overrule a field of its own. */
function propertiesFrom(values) {
  const delivery_mode = values.persistent ? PERSISTENT : TRANSIENT;
  const given = jsonObject(values.properties, "properties");
  if ("headers" in given) throw fieldError("properties", "Headers belong in the field above.");
  if (Number(given.delivery_mode ?? delivery_mode) !== delivery_mode) {
    throw fieldError("properties", "This delivery_mode contradicts the box Persistent.");
  }
  return { ...given, delivery_mode, headers: jsonObject(values.headers, "headers") };
}
