// Listing, adding and removing bindings, from either end.

import { path, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask, askToDestroy } from "./dialog.js";
import { input, jsonObject, row, select, textarea } from "./forms.js";
import { column } from "./table.js";
import { button, exchangeLink, pairs, queueLink, quiet } from "./widgets.js";

const endsPath = ({ vhost, source, destination_type, destination }) =>
  path`bindings/${vhost}/e/${source}/${destination_type[0]}/${destination}`;

export const bindingKey = (binding) => endsPath(binding) + path`/${binding.properties_key}`;
export const sourceLink = ({ vhost, source }) => exchangeLink({ vhost, name: source });
export const destinationLink = ({ vhost, destination, destination_type }) =>
  (destination_type === "queue" ? queueLink : exchangeLink)({ vhost, name: destination });

export const FROM = column("From", sourceLink);
export const TO = column("To", (binding) => [destinationLink(binding), " ", quiet(binding.destination_type)]);
export const BINDING_COLUMNS = [
  column("Routing key", ({ routing_key }) => (routing_key ? h("code", routing_key) : quiet("none"))),
  column("Arguments", (binding) => pairs(binding.arguments), "folds"),
  column("Actions", (binding) => binding.source && button("Unbind", () => askToUnbind(binding)), "buttons"),
];

function askToUnbind(binding) {
  askToDestroy(`Remove this binding in vhost ${binding.vhost}?`, "Unbind", bindingKey(binding), async () => {
    await request("DELETE", bindingKey(binding));
    return "The binding is removed.";
  });
}

/** Asks for the end that `known` lacks. */
export function askToBind(known) {
  ask({
    title: known.source ? `Bind from ${known.source}` : `Bind to ${known.destination}`,
    action: "Bind",
    body: () => [
      known.source
        ? row(
            input("destination", "Destination", { required: true }),
            select("destination_type", "Kind", ["queue", "exchange"]),
          )
        : input("source", "From exchange", { required: true }),
      input("key", "Routing key", { hint: "On a topic exchange, * stands for one word and # for any number." }),
      textarea("arguments", "Arguments", {
        hint: 'For a headers exchange, such as {"x-match": "all", "region": "eu"}.',
      }),
    ],
    blame: (reason) => /^No (queue|exchange)/.test(reason) && (known.source ? "destination" : "source"),
    async submit(values) {
      const binding = { routing_key: values.key, arguments: jsonObject(values.arguments, "arguments") };
      await request("POST", endsPath({ ...values, ...known }), binding);
      return "The binding is added.";
    },
  });
}
