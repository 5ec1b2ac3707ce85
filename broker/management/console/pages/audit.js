// Who did what.

import { currentRoute } from "../lib/route.js";
import { may } from "../lib/session.js";
import { auditTrail } from "../parts/audit.js";
import { filter, inChosenVhost, listCard, search, vhostFilter, watchVhostNames } from "../parts/table.js";
import { heading } from "../parts/widgets.js";

const OF_VHOSTS = ["queue", "exchange", "binding", "policy", "message", "consumer", "mqtt"];
const OF_CLUSTER = ["user", "permission", "topic.permission", "vhost", "parameter", "operator.policy", "connection"];
const OF_NODES = ["node", "alarm", "cluster"];
const AGES = [
  ["", "Any time"],
  ["1h", "The last hour"],
  ["1D", "The last day"],
  ["7D", "The last week"],
];

export function auditPage() {
  const { queue, user, kind, since } = currentRoute().query;
  const kinds = may("monitoring") ? [...OF_VHOSTS, ...OF_CLUSTER, ...OF_NODES] : OF_VHOSTS;
  return [
    heading("Audit trail"),
    listCard(
      [
        search("A queue's whole name", "queue"),
        search("A user's whole name", "user"),
        vhostFilter(watchVhostNames()),
        filter("kind", "Kind", [["", "All events"], ...kinds.map((name) => [name, name])]),
        filter("since", "Since", AGES),
      ],
      auditTrail(inChosenVhost("audit"), { queue, user, kind, since }, { withSubject: true }),
    ),
  ];
}
