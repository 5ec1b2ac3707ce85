// The list of queues and streams, and creating one.

import { declare, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, list } from "../lib/format.js";
import { currentRoute, go, queuePath } from "../lib/route.js";
import { argumentFields, argumentsFrom, blameArgument } from "../parts/arguments.js";
import { amount, countColumn, growth, rateColumn } from "../parts/cells.js";
import { ask } from "../parts/dialog.js";
import { input, radios, row, vhostSelect } from "../parts/forms.js";
import { CONCERNS, queueStatus } from "../parts/health.js";
import {
  column,
  filter,
  inChosenVhost,
  pagedTable,
  search,
  toolbar,
  vhostFilter,
  watchPage,
  watchVhostNames,
} from "../parts/table.js";
import { button, heading, queueLink, quiet } from "../parts/widgets.js";

const FIELDS = [
  "name,vhost,type,concerns,consumers,oldest_message_age,messages_ready,messages_ready_growth,messages_unacknowledged",
  "message_stats.publish_details,message_stats.deliver_get_details",
].join();

const TYPES = {
  quorum: ["Quorum", "Replicated, and survives the loss of a node. The usual choice."],
  stream: ["Stream", "A replicated log that reading does not empty. Readers start from any offset or time."],
  classic: ["Classic, one copy", "On a single node. It survives a restart, but not the loss of that node's disk."],
  default: ["No type", "As most clients declare it: the vhost's default type, or else a replicated classic queue."],
};

const COLUMNS = [
  column("Name", queueLink, "", "name"),
  column("Vhost", (queue) => quiet(queue.vhost), "folds", "vhost"),
  column("Type", (queue) => quiet(queue.type), "wide", "type"),
  column("State", queueStatus, "", "state"),
  countColumn("Ready", "messages_ready", "number"),
  column("Growth", growth, "number", "messages_ready_growth"),
  countColumn("Unacked", "messages_unacknowledged"),
  column("Oldest", (queue) => amount(queue.oldest_message_age, duration), "number wide", "oldest_message_age"),
  countColumn("Consumers", "consumers", "number folds"),
  rateColumn("In", "publish"),
  rateColumn("Out", "deliver_get"),
];

export function queuesPage() {
  const { type, concern, vhost } = currentRoute().query;
  const narrowing = { type, ...({ any: { concerns: true }, unused: { unused: true } }[concern] ?? { concern }) };
  const queues = watchPage(inChosenVhost("queues"), { columns: FIELDS, ...narrowing });
  const vhosts = watchVhostNames();
  const concerns = Object.entries(CONCERNS).map(([name, { label }]) => [name, label]);
  const none =
    type || concern || vhost
      ? "Nothing matches."
      : "There are no queues yet. Clients declare them, or you can create one.";
  return [
    heading("Queues and streams", { actions: vhosts && button("New queue", () => askToCreate(vhosts), "primary") }),
    h(
      "section.card",
      toolbar(
        search("Search queues"),
        vhostFilter(vhosts),
        filter("type", "Type", [
          ["", "All types"],
          ["quorum", "Quorum"],
          ["classic", "Classic"],
          ["stream", "Stream"],
        ]),
        filter("concern", "Concern", [
          ["", "Any state"],
          ["any", "Needs attention"],
          ["unused", "No consumers"],
          ...concerns,
        ]),
      ),
      pagedTable(queues, COLUMNS, { none }),
    ),
  ];
}

function askToCreate(vhosts) {
  ask({
    title: "New queue",
    action: "Create",
    body: ({ type }) => [
      row(input("name", "Name", { required: true }), vhostSelect(vhosts)),
      radios("type", "Type", TYPES),
      argumentFields(type === "stream"),
    ],
    blame: blameArgument,
    async submit(values) {
      const type = values.type === "default" ? {} : { "x-queue-type": values.type };
      await declare(queuePath(values), { durable: true, arguments: { ...type, ...argumentsFrom(values) } });
      const { ignored_arguments: ignored } = await request("GET", `${queuePath(values)}?columns=ignored_arguments`);
      go(queuePath(values));
      return ignored.length
        ? ["warning", `${values.name} is created, but Leveret does nothing with ${list(ignored)}.`]
        : `${values.name} is ready.`;
    },
  });
}
