// Connections, channels and consumers.

import { path, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, moment, rate, rateOf } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { currentRoute, go } from "../lib/route.js";
import { may, session } from "../lib/session.js";
import { amount, countColumn, rateColumn } from "../parts/cells.js";
import { clientName, consumerColumns, consumerKey } from "../parts/consumers.js";
import { askToDestroy } from "../parts/dialog.js";
import {
  column,
  filter,
  inChosenVhost,
  listCard,
  pagedTable,
  search,
  table,
  vhostFilter,
  watchPage,
  watchVhostNames,
} from "../parts/table.js";
import {
  button,
  card,
  channelLink,
  chip,
  connectionLink,
  facts,
  figures,
  heading,
  link,
  loaded,
  pairs,
  quiet,
  shortName,
  status,
} from "../parts/widgets.js";

const STATES = {
  running: ["good", "Running"],
  flow: ["note", "Slowed"],
  blocking: ["warning", "Will block"],
  blocked: ["bad", "Blocked"],
  closing: ["note", "Closing"],
};

const PROTOCOLS = [
  ["", "All protocols"],
  ...["AMQP 0-9-1", "AMQP 1-0", "MQTT", "STOMP", "stream"].map((name) => [name, name]),
];

const stateOf = ({ state }) => status(...STATES[state]);
const throughput = (value) => `${bytes(value)}/s`;
const nodeOf = ({ node, worker }) => (worker ? `${node}, worker ${worker}` : node);
const modes = ({ confirm, transactional }) => [confirm && chip("confirms"), transactional && chip("transactions")];
const flowed = (title, name) =>
  column(title, (connection) => amount(connection[name].rate, throughput), "number wide", `${name}.rate`);

const WHO = [
  column("User", (item) => item.user, "wide", "user"),
  column("Vhost", (item) => quiet(item.vhost), "wide", "vhost"),
  column("Node", (item) => quiet(nodeOf(item)), "wide", "node"),
];

const CONNECTION_COLUMNS = [
  column(
    "Client",
    (each) => [connectionLink(each), clientName(each), each.client_id && chip(each.client_id)],
    "",
    "name",
  ),
  column("Protocol", ({ protocol }) => protocol, "folds whole", "protocol"),
  ...WHO,
  column("State", stateOf, "", "state"),
  countColumn("Channels", "channels"),
  countColumn("Unacked", "messages_unacknowledged", "number"),
  flowed("From client", "recv_oct_details"),
  flowed("To client", "send_oct_details"),
];

const channelColumns = (who) => [
  column("Channel", (channel) => [channelLink(channel), clientName(channel), modes(channel)], "", "name"),
  ...who,
  column("State", stateOf, "", "state"),
  countColumn("Consumers", "consumer_count"),
  countColumn("Unacked", "messages_unacknowledged", "number"),
  countColumn("Unconfirmed", "messages_unconfirmed"),
  rateColumn("Publish", "publish"),
  rateColumn("Deliver", "deliver_get"),
];

const clientSearch = () => search("Search by name, user or address", "search");

function listPage(title, controls, content) {
  return [heading(title), listCard(controls, content)];
}

const none = (things) =>
  may("monitoring")
    ? `There are no ${things}.`
    : `You have no ${things}. Those of other users need the tag “monitoring”.`;

export function connectionsPage() {
  const { protocol } = currentRoute().query;
  return listPage(
    "Connections",
    [clientSearch(), filter("protocol", "Protocol", PROTOCOLS)],
    pagedTable(watchPage("connections", { protocol }), CONNECTION_COLUMNS, {
      none: none(protocol ? `${protocol} connections` : "connections"),
    }),
  );
}

export const channelsPage = () =>
  listPage(
    "Channels",
    clientSearch(),
    pagedTable(watchPage("channels"), channelColumns(WHO), { none: none("channels") }),
  );

export function consumersPage() {
  const columns = consumerColumns({ withQueue: true, isSortable: true });
  const consumers = pagedTable(watchPage(inChosenVhost("consumers")), columns, {
    key: consumerKey,
    none: "Nothing is consuming.",
  });
  return listPage(
    "Consumers",
    [search("Search by queue, tag or client", "search"), vhostFilter(watchVhostNames())],
    consumers,
  );
}

export function connectionPage(name) {
  const target = path`connections/${name}`;
  const source = watch(target);
  const mayClose = source.data && (may("administrator") || source.data.user === session.user.name);
  return [
    heading(shortName(name), {
      above: link("connections", "Connections"),
      beside: source.data && stateOf(source.data),
      actions: mayClose && button("Close connection", () => askToClose(name), "risky"),
    }),
    loaded(source, (connection) => [
      h(
        "div.columns",
        card("Connection", connectionFacts(connection)),
        card("What the client says of itself", clientFacts(connection)),
      ),
      card(
        "Channels",
        pagedTable(watchPage(`${target}/channels`), channelColumns([]), {
          none: "It has no channel open.",
          missing: null,
        }),
      ),
    ]),
  ];
}

const connectionFacts = (connection) =>
  facts({
    Protocol: connection.protocol,
    "Client id": connection.client_id,
    Container: connection.container_id,
    User: `${connection.user}, by ${connection.auth_mechanism}`,
    Vhost: connection.vhost,
    Node: `${nodeOf(connection)}, at ${connection.host}:${connection.port}`,
    Since: moment(connection.connected_at),
    Encryption: connection.ssl_protocol ?? "None",
    Heartbeat: connection.timeout ? `${connection.timeout} s` : "Off",
    "From client": `${bytes(connection.recv_oct)}, now ${throughput(connection.recv_oct_details.rate)}`,
    "To client": `${bytes(connection.send_oct)}, now ${throughput(connection.send_oct_details.rate)}`,
  });

function clientFacts({ client_properties }) {
  const shown = (value) =>
    typeof value === "string" ? value : pairs(value?.constructor === Object ? value : { value });
  return facts(Object.fromEntries(Object.entries(client_properties).map(([name, value]) => [name, shown(value)])));
}

function askToClose(name) {
  const target = path`connections/${name}`;
  askToDestroy(`Close ${shortName(name)}?`, "Close connection", target, async () => {
    await request("DELETE", target);
    go("connections");
    return "The connection is closed.";
  });
}

export function channelPage(name) {
  const source = watch(path`channels/${name}`);
  const channel = source.data;
  return [
    heading(shortName(name), {
      above: [link("channels", "Channels"), channel && [" of ", connectionLink(channel.connection_details)]],
      beside: channel && [stateOf(channel), h("span", modes(channel))],
    }),
    loaded(source, () => [
      figures({
        Publish: rate(rateOf(channel, "publish")),
        Deliver: rate(rateOf(channel, "deliver_get")),
        Ack: rate(rateOf(channel, "ack")),
        Unacked: count(channel.messages_unacknowledged),
        Unconfirmed: count(channel.messages_unconfirmed),
        Prefetch: channel.global_prefetch_count || channel.prefetch_count || "No limit",
      }),
      card(
        "Consumers",
        table(consumerColumns({ withQueue: true }), channel.consumer_details, {
          key: consumerKey,
          none: "It has no consumer.",
        }),
      ),
    ]),
  ];
}
