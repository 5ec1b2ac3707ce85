// The list of exchanges, and creating one.

import { declare } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { exchangePath, go } from "../lib/route.js";
import { rateColumn } from "../parts/cells.js";
import { ask } from "../parts/dialog.js";
import { checkbox, input, jsonObject, radios, row, select, textarea, vhostSelect } from "../parts/forms.js";
import {
  column,
  inChosenVhost,
  pagedTable,
  search,
  toolbar,
  vhostFilter,
  watchPage,
  watchVhostNames,
} from "../parts/table.js";
import { button, chip, exchangeLink, heading, quiet } from "../parts/widgets.js";

export const DELAYED = "x-delayed-message";
export const UNCOUNTED = "What is published there is not counted.";
const TYPES = {
  direct: ["Direct", "To the bindings whose key equals the message's."],
  topic: ["Topic", "To the bindings whose pattern, such as order.*.eu, matches the key."],
  fanout: ["Fanout", "To every binding."],
  headers: ["Headers", "To the bindings whose arguments match the message's headers."],
  "x-consistent-hash": ["Consistent hash", "To one binding, always the same for a key. A binding's key is its weight."],
  [DELAYED]: ["Delayed", "Holds each message for the milliseconds in its x-delay header, then routes it."],
};

export function exchangeFlags({ durable, auto_delete, internal, policy }) {
  const flags = [
    !durable && "transient",
    auto_delete && "auto-delete",
    internal && "internal",
    policy && `policy ${policy}`,
  ];
  return flags.filter(Boolean).map(chip);
}

const COLUMNS = [
  column("Name", (exchange) => [exchangeLink(exchange), exchangeFlags(exchange)], "", "name"),
  column("Vhost", (exchange) => quiet(exchange.vhost), "", "vhost"),
  column("Type", (exchange) => exchange.type, "", "type"),
  rateColumn("In", "publish_in", "number"),
  rateColumn("Out", "publish_out"),
];

export function exchangesPage() {
  const vhosts = watchVhostNames();
  return [
    heading("Exchanges", { actions: vhosts && button("New exchange", () => askToCreate(vhosts), "primary") }),
    h(
      "section.card",
      toolbar(search("Search exchanges"), vhostFilter(vhosts)),
      pagedTable(watchPage(inChosenVhost("exchanges")), COLUMNS, {
        none: "You have no permission in any vhost.",
        missing: UNCOUNTED,
      }),
    ),
  ];
}

function askToCreate(vhosts) {
  ask({
    title: "New exchange",
    action: "Create",
    body: ({ type }) => [
      row(input("name", "Name", { required: true }), vhostSelect(vhosts)),
      radios("type", "Type", TYPES),
      type === DELAYED &&
        select(
          "routing",
          "Then routes as",
          Object.keys(TYPES).filter((name) => name !== DELAYED),
        ),
      h(
        "details",
        h("summary", "More options"),
        input("alternate", "Alternate exchange", { hint: "Takes the messages that no binding matches." }),
        checkbox("internal", "Internal", { hint: "Only other exchanges may publish to it." }),
        checkbox("auto_delete", "Auto-delete", { hint: "It goes when its last binding does." }),
        textarea("arguments", "Other arguments", { hint: "A JSON object.", rows: 2 }),
      ),
    ],
    async submit(values) {
      await declare(exchangePath(values), {
        type: values.type,
        durable: true,
        internal: Boolean(values.internal),
        auto_delete: Boolean(values.auto_delete),
        arguments: {
          "alternate-exchange": values.alternate || undefined,
          "x-delayed-type": values.routing,
          ...jsonObject(values.arguments, "arguments"),
        },
      });
      go(exchangePath(values));
      return `${values.name} is ready.`;
    },
  });
}
