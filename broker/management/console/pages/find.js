// Where is my message?

import { path, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, list, moment, plural, visible, words } from "../lib/format.js";
import { ONCE, refresh, watch } from "../lib/live.js";
import { currentRoute, setQuery } from "../lib/route.js";
import { REASONS } from "../parts/conditions.js";
import { input, valuesOf, vhostSelect } from "../parts/forms.js";
import { column, table, watchVhostNames } from "../parts/table.js";
import { callout, card, chip, empty, exchangeLink, heading, loaded, messageLink, queueLink } from "../parts/widgets.js";

const NAMED_MAX = 5;
const FATES = {
  ...REASONS,
  unroutable: "No queue was bound for it",
  dropped: "No queue took its dead letter",
  duplicate: "Dropped as a duplicate",
  refused: "Refused, for lack of room",
  purged: "Purged",
  deleted: "Deleted with its queue",
  moved: "Moved",
  removed: "Removed by an operator",
};

export function findPage() {
  const { vhost, id, queue } = currentRoute().query;
  const source = vhost && id && watch(withQuery(path`why/${vhost}/${id}`, { queue }), ONCE);
  const vhosts = watchVhostNames();
  return [
    heading("Find a message"),
    h(
      "section.card",
      h(
        "form.toolbar",
        { onsubmit },
        input("id", "Message id or correlation id", { type: "search", required: true, value: id }),
        vhosts && vhostSelect(vhosts),
        input("queue", "Only in queue", { value: queue, placeholder: "Any queue" }),
        h("button.primary", { disabled: !vhosts }, "Find"),
      ),
      !source && empty("It searches the queues, and says why a message left one other than by an ack."),
    ),
    source && loaded(source, (answer) => findings(vhost, answer)),
  ];
}

function onsubmit(event) {
  event.preventDefault();
  const before = location.hash;
  setQuery(valuesOf(event.target));
  if (location.hash === before) refresh();
}

function findings(vhost, answer) {
  const { now, fates, unsearched, complete_since } = answer;
  const nowhere = unsearched.length ? "It is in none of the queues that were searched." : "It is in no queue.";
  const uneventful = `Nothing is noted since ${moment(complete_since)}. An ack leaves no trace.`;
  const rows = { key: () => null };
  return [
    gaps(answer).map((gap) => callout("warning", gap)),
    card("Where it is", table(presentColumns(vhost), now, { ...rows, none: nowhere })),
    card("What happened to it", table(fateColumns(vhost), fates, { ...rows, none: uneventful })),
  ];
}

function gaps({ unsearched, silent_nodes, unread }) {
  const some = (names) =>
    list([
      ...names.slice(0, NAMED_MAX).map(visible),
      ...(names[NAMED_MAX] ? [`${count(names.length - NAMED_MAX)} more`] : []),
    ]);
  const unnoted = unread.reduce((sum, { messages }) => sum + messages, 0);
  const places = [...new Set(unread.map(({ queue, exchange }) => queue ?? exchange))];
  return [
    unsearched.length > 0 && `Not searched to the end, for lack of a leader or of time: ${some(unsearched)}.`,
    silent_nodes.length > 0 && `${list(silent_nodes)} did not answer, and may know more.`,
    unnoted > 0 && `It may be among ${plural(unnoted, "message")} that left ${some(places)} too fast to be noted.`,
  ].filter(Boolean);
}

const place = (vhost) =>
  column("Where", ({ queue, exchange }) =>
    queue === null ? ["Exchange ", exchangeLink({ vhost, name: exchange })] : queueLink({ vhost, name: queue }),
  );
const ROUTING_KEY = column("Routing key", ({ routing_key }) => h("code", routing_key), "folds");

const presentColumns = (vhost) => [
  place(vhost),
  column("State", ({ state, due_at }) => [words(state), due_at && chip(`due ${moment(due_at)}`)]),
  column("Message", ({ queue, id, state }) =>
    queue === null || state === "purged" ? id : messageLink({ vhost, name: queue }, id),
  ),
  column("Arrived", ({ arrived_at }) => moment(arrived_at), "folds"),
  ROUTING_KEY,
  column("Failed deliveries", ({ delivery_count }) => count(delivery_count), "number wide"),
];

const fateColumns = (vhost) => [
  place(vhost),
  column("What", ({ fate, moved_to, dead_letter_exchange: exchange, undone }) => [
    FATES[fate] ?? words(fate),
    moved_to && [" to ", queueLink({ vhost, name: moved_to })],
    exchange !== null && [", and dead-lettered to exchange ", exchangeLink({ vhost, name: exchange })],
    undone && chip("undone"),
  ]),
  column("When", ({ time }) => moment(time), "folds"),
  ROUTING_KEY,
];
