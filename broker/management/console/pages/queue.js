// One queue or stream.

import { path, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, list, literal, moment, plural, visible } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { queuePath } from "../lib/route.js";
import { may } from "../lib/session.js";
import { SETTINGS } from "../parts/arguments.js";
import { auditTrail } from "../parts/audit.js";
import { askToBind, BINDING_COLUMNS, bindingKey, FROM } from "../parts/bindings.js";
import { messageBrowser } from "../parts/browser.js";
import { readyWithTrend } from "../parts/cells.js";
import { askToAddReplica, askToChange, askToRemoveReplica } from "../parts/changes.js";
import { historyCharts } from "../parts/chart.js";
import { consumerColumns, consumerKey } from "../parts/consumers.js";
import { CONCERNS, queueStatus } from "../parts/health.js";
import { askToMove, askToRedrive, askToRedriveOne, moveProgress } from "../parts/moves.js";
import { askToPublish } from "../parts/publish.js";
import { publisherColumns, streamClientKey } from "../parts/streams.js";
import { column, pagedTable, silence, table, watchPage } from "../parts/table.js";
import { askToDelete, askToPurge, purgesCard, undeleteOffer } from "../parts/undo.js";
import {
  button,
  callout,
  card,
  chip,
  figures,
  heading,
  link,
  loaded,
  messageLink,
  quiet,
  status,
  tabs,
} from "../parts/widgets.js";

const LISTED_MAX = 50; // Of its clients. Their own pages have the rest.
const DURATIONS = /(ttl|expires|max-age|timeout|retry-min|retry-max)$/;

const isStream = (queue) => queue.type === "stream";
const mayPlace = (queue) => may("administrator") && queue.durable && !queue.exclusive;

export function queuePage(vhost, name = "", tab) {
  const target = queuePath({ vhost, name });
  const source = watch(`${target}?max_consumers=${LISTED_MAX}`);
  const queue = source.data;
  const view = tab === "messages" ? contents : tab === "audit" ? audit : details;
  return [
    heading(name, {
      above: [link("queues", "Queues"), " in vhost ", vhost],
      beside: queue && [queueStatus(queue), flags(queue)],
      actions: queue && actions(queue),
    }),
    loaded(source, () => [
      queue.concerns.map((each) =>
        callout(
          CONCERNS[each].level,
          h("strong", `${CONCERNS[each].label}. `),
          CONCERNS[each].meaning,
          each.startsWith("dead_letters") &&
            queue.dead_letter_problem &&
            ` The latest cause: ${queue.dead_letter_problem}.`,
          each === "zone_critical" && ` That holds for ${list(queue.critical_zones)}.`,
        ),
      ),
      figures(isStream(queue) ? streamFigures(queue) : queueFigures(queue)),
      tabs(
        [
          [target, "Details"],
          [`${target}/messages`, "Messages"],
          [`${target}/audit`, "Audit trail"],
        ],
        view === details ? target : `${target}/${tab}`,
      ),
      h("div.page", { key: tab }, view(queue)),
    ]),
    source.error?.status === 404 && missing({ vhost, name }),
  ];
}

function flags({ type, durable, auto_delete, exclusive }) {
  return h(
    "span",
    [type, durable ? "durable" : "transient", auto_delete && "auto-delete", exclusive && "exclusive"]
      .filter(Boolean)
      .map(chip),
  );
}

function actions(queue) {
  return [
    button("Publish", () => askToPublish({ vhost: queue.vhost, queue: queue.name })),
    button("Change", () => askToChange(queue)),
    !isStream(queue) && [
      button("Redrive", () => askToRedrive(queue)),
      button("Move", () => askToMove(queue)),
      button("Purge", () => askToPurge(queue), "risky"),
    ],
    button("Delete", () => askToDelete(queue), "risky"),
  ];
}

const queueFigures = (queue) => ({
  Ready: readyWithTrend(queue),
  Unacked: count(queue.messages_unacknowledged),
  "Held back": queue.messages_waiting ? count(queue.messages_waiting) : null,
  Oldest: duration(queue.oldest_message_age),
  Size: bytes(queue.message_bytes_ready),
  Consumers: count(queue.consumers),
  Dropped: count(queue.messages_dropped),
});

const streamFigures = (stream) => ({
  Retained: readyWithTrend(stream),
  "First offset": count(stream.first_offset),
  "Next offset": count(stream.next_offset),
  Oldest: duration(stream.oldest_message_age),
  Size: bytes(stream.message_bytes_ready),
  Readers: count(stream.consumers),
});

function contents(queue) {
  if (queue.figures_missing) return callout("note", "Messages can be browsed once the queue has a leader again.");
  const redrive = (message) => askToRedriveOne(queue, message);
  return [
    !isStream(queue) && moveProgress(queue),
    messageBrowser({ target: queuePath(queue), vhost: queue.vhost, stream: isStream(queue) && queue, redrive }),
  ];
}

function details(queue) {
  const target = queuePath(queue);
  const bind = () => askToBind({ vhost: queue.vhost, destination_type: "queue", destination: queue.name });
  const consumers = table(consumerColumns({ withQueue: false }), queue.consumer_details, {
    key: consumerKey,
    none: queue.consumers === 0 ? "Nothing is consuming from it." : "None can be listed.",
  });
  const listed = queue.consumer_details.length;
  const unlisted = listed < LISTED_MAX ? queue.consumers - listed : 0;
  return [
    historyCharts(watch(`${target}/history`), isStream(queue) ? "Retained" : "Backlog"),
    card("Consumers", [
      unlisted > 0 &&
        callout(
          "warning",
          `Not listed: ${plural(unlisted, "consumer")}, of other users, over HTTP or on a node that is silent.`,
        ),
      consumers,
      rest(queue, queue.consumers - unlisted - listed, "consumers"),
    ]),
    isStream(queue) && card("Stream protocol publishers", publishers(queue)),
    queue.settings["order-key"] && card("Held keys", heldKeys(queue)),
    queue.stored_offsets?.length > 0 && card("Named readers", readers(queue)),
    h(
      "div.columns",
      card("Replicas", replicas(queue), mayPlace(queue) && button("Add replica", () => askToAddReplica(queue))),
      card("Settings in force", settings(queue)),
    ),
    card(
      "Bindings",
      pagedTable(watchPage(`${target}/bindings`), [FROM, ...BINDING_COLUMNS], { key: bindingKey }),
      button("Add binding", bind),
    ),
  ];
}

const trail = ({ vhost, name }) => auditTrail(path`audit/${vhost}`, { queue: name }, { withSubject: false });

const audit = (queue) => [queue.durable && !isStream(queue) && purgesCard(queue), card("Audit trail", trail(queue))];

const missing = (queue) => [undeleteOffer(queue), card("Audit trail", trail(queue))];

const rest = ({ vhost, name }, more, place) =>
  more > 0 && h("footer.pager", link(withQuery(place, { vhost, search: name }), `And ${count(more)} more`));

function publishers(queue) {
  const source = watch(path`stream/publishers/${queue.vhost}/${queue.name}` + `?page=1&page_size=${LISTED_MAX}`);
  const none = "There are none. Publishers of other protocols are under Channels.";
  return loaded(source, (page) => [
    silence(page),
    table(publisherColumns({ withStream: false }), page.items, { key: streamClientKey, none }),
    rest(queue, page.total_count - page.item_count, "stream-clients/publishers"),
  ]);
}

function heldKeys(queue) {
  if (queue.figures_missing) return callout("note", "They can be listed once it has a leader again.");
  const columns = [
    column("Key", ({ key }) => h("code", visible(key))),
    column("Held by message", ({ id }) => messageLink(queue, id)),
    column("Since", ({ held_since }) => moment(held_since), "folds"),
    column("Waiting behind", ({ messages_blocked }) => count(messages_blocked), "number"),
  ];
  return loaded(watch(`${queuePath(queue)}/keys`), ({ keys_held, items }) => [
    table(columns, items, { key: ({ key }) => key, none: "No message holds a key." }),
    keys_held > items.length &&
      h("footer.pager", h("span", `The ${items.length} held longest, of ${count(keys_held)}.`)),
  ]);
}

function readers({ stored_offsets }) {
  const columns = [
    column("Name", ({ name }) => name),
    column("Next offset", ({ offset }) => count(offset), "number"),
    column("Behind", ({ lag }) => count(lag), "number"),
  ];
  return table(columns, stored_offsets, {});
}

function replicas(queue) {
  const { members, online, joining, leader, replica_lag } = queue;
  const state = (node) => {
    if (joining.includes(node)) return status("note", "Joining");
    return online.includes(node) ? status("good", node === leader ? "Leader" : "Follower") : status("bad", "Down");
  };
  const columns = [
    column("Node", (node) => node),
    column("State", state),
    column("Entries behind", (node) => count(replica_lag?.[node]), "number folds"),
    mayPlace(queue) &&
      members.length > 1 &&
      column("Actions", (node) => button("Remove", () => askToRemoveReplica(queue, node)), "buttons"),
  ];
  return table(columns, members.toSorted(), { key: (node) => node, none: "No replica has reported yet." });
}

function settings(queue) {
  const origins = {
    argument: "Argument",
    policy: `Policy ${queue.policy}`,
    operator_policy: `Operator policy ${queue.operator_policy}`,
  };
  const inForce = Object.entries(queue.settings).map(([name, { value, source }]) => ({
    name,
    value,
    origin: origins[source],
  }));
  if (queue.delivery_limit !== null && !queue.settings["delivery-limit"]) {
    inForce.push({ name: "delivery-limit", value: queue.delivery_limit, origin: "Default" });
  }
  for (const name of queue.ignored_arguments) {
    inForce.push({ name, value: queue.arguments[name], origin: "Argument without effect", isIgnored: true });
  }
  const columns = [
    column("Setting", ({ name }) => h("span", { title: SETTINGS[name]?.meaning }, name)),
    column("Value", ({ name, value, isIgnored }) => [
      h("code", literal(value)),
      !isIgnored && DURATIONS.test(name) && quiet(` ms, ${duration(Number(value) / 1000)}`),
    ]),
    column("From", ({ origin, isIgnored }) => (isIgnored ? status("warning", origin) : quiet(origin))),
  ];
  return table(columns, inForce, { none: "No argument or policy sets anything." });
}
