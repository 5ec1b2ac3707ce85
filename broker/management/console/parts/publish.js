// Publishing one message by hand.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { exchangePath } from "../lib/route.js";
import { ask, checkbox, input, jsonObject, row, textarea } from "./forms.js";
import { exchangeName } from "./widgets.js";

const PERSISTENT = 2;
const TRANSIENT = 1;

/** With a `queue`, the message goes straight to it through the default exchange. */
export function askToPublish({ vhost, exchange = "", queue }) {
  ask({
    title: `Publish to ${queue ?? exchangeName(exchange)}`,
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
    async submit(values) {
      const { routed } = await request("POST", `${exchangePath({ vhost, name: exchange })}/publish`, {
        routing_key: queue ?? values.key,
        payload: values.payload,
        payload_encoding: values.base64 ? "base64" : "string",
        properties: {
          delivery_mode: values.persistent ? PERSISTENT : TRANSIENT,
          headers: jsonObject(values.headers, "Headers"),
          ...jsonObject(values.properties, "Properties"),
        },
      });
      if (!routed) throw new Error("No queue is bound for this message, so it was not stored.");
      return "Published and confirmed.";
    },
  });
}
