// One queue or stream.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, literal, plural } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { go, queuePath } from "../lib/route.js";
import { SETTINGS } from "../parts/arguments.js";
import { askToBind, BINDING_COLUMNS, bindingKey, FROM } from "../parts/bindings.js";
import { messageBrowser } from "../parts/browser.js";
import { readyWithTrend } from "../parts/cells.js";
import { historyCharts } from "../parts/chart.js";
import { consumerColumns, consumerKey } from "../parts/consumers.js";
import { askToDestroy } from "../parts/dialog.js";
import { CONCERNS, queueStatus } from "../parts/health.js";
import { askToMove, askToRedrive, askToRedriveOne, moveProgress } from "../parts/moves.js";
import { askToPublish } from "../parts/publish.js";
import { column, pagedTable, table, watchPage } from "../parts/table.js";
import {
  button,
  callout,
  card,
  chip,
  figures,
  heading,
  inVhost,
  link,
  loaded,
  quiet,
  status,
  tabs,
} from "../parts/widgets.js";

const DURATIONS = /(ttl|expires|max-age|timeout|retry-min|retry-max)$/;

const isStream = (queue) => queue.type === "stream";

export function queuePage(vhost, name = "", tab) {
  const target = queuePath({ vhost, name });
  const source = watch(target);
  const queue = source.data;
  const messages = `${target}/messages`;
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
        ),
      ),
      figures(isStream(queue) ? streamFigures(queue) : queueFigures(queue)),
      tabs(
        [
          [target, "Details"],
          [messages, "Messages"],
        ],
        tab === "messages" ? messages : target,
      ),
      h("div.page", { key: tab }, tab === "messages" ? contents(queue) : details(queue)),
    ]),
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
  const unlisted = queue.consumers - queue.consumer_details.length;
  return [
    historyCharts(watch(`${target}/history`), isStream(queue) ? "Retained" : "Backlog"),
    card("Consumers", [
      unlisted > 0 &&
        callout(
          "warning",
          `Not listed: ${plural(unlisted, "consumer")}, of other users, over HTTP or on a node that is silent.`,
        ),
      consumers,
    ]),
    queue.stored_offsets?.length > 0 && card("Named readers", readers(queue)),
    h("div.columns", card("Replicas", replicas(queue)), card("Settings in force", settings(queue))),
    card(
      "Bindings",
      pagedTable(watchPage(`${target}/bindings`), [FROM, ...BINDING_COLUMNS], { key: bindingKey }),
      button("Add binding", bind),
    ),
  ];
}

function readers({ stored_offsets }) {
  const columns = [
    column("Name", ({ name }) => name),
    column("Offset", ({ offset }) => count(offset), "number"),
    column("Behind", ({ lag }) => count(lag), "number"),
  ];
  return table(columns, stored_offsets, {});
}

function replicas({ members, online, joining, leader, replica_lag }) {
  const state = (node) => {
    if (joining.includes(node)) return status("note", "Joining");
    return online.includes(node) ? status("good", node === leader ? "Leader" : "Follower") : status("bad", "Down");
  };
  const columns = [
    column("Node", (node) => node),
    column("State", state),
    column("Entries behind", (node) => count(replica_lag?.[node]), "number"),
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

function askToPurge(queue) {
  const target = `${queuePath(queue)}/contents`;
  askToDestroy(`Purge ${inVhost(queue)}?`, "Purge", target, async () => {
    await request("DELETE", target);
    return `${queue.name} is purged.`;
  });
}

function askToDelete(queue) {
  askToDestroy(`Delete ${inVhost(queue)}?`, "Delete", queuePath(queue), async () => {
    await request("DELETE", queuePath(queue));
    go("queues");
    return `${queue.name} is deleted.`;
  });
}
