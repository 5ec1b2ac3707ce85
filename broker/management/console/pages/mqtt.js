// MQTT's sessions, connected or not.

import { path, request, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, moment, plural, visible } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { currentRoute } from "../lib/route.js";
import { may } from "../lib/session.js";
import { countColumn } from "../parts/cells.js";
import { ask } from "../parts/dialog.js";
import { column, filter, listCard, pagedTable, search, watchPage, watchVhostNames } from "../parts/table.js";
import { button, callout, figures, heading, link, quiet, status } from "../parts/widgets.js";

const FILTERS_SHOWN = 5;

export function mqttPage() {
  const vhosts = watchVhostNames() ?? [];
  const vhost = currentRoute().query.vhost ?? vhosts[0];
  if (vhost === undefined) return heading("MQTT sessions");
  const target = path`mqtt/${vhost}`;
  const sessions = watchPage(`${target}/sessions`);
  const totals = sessions.data?.total_count > 0 && watch(target).data; // A vhost that MQTT never used has none.
  const choices = vhosts.map((name) => [name, name]);
  return [
    heading("MQTT sessions"),
    totals &&
      figures({
        Sessions: count(totals.sessions),
        Connected: count(totals.connected),
        Waiting: count(totals.messages),
        Retained: count(totals.retained),
        Size: bytes(totals.message_bytes),
      }),
    listCard(
      [search("Search by client id or user", "search"), filter("vhost", "Vhost", choices, vhost)],
      pagedTable(sessions, columns(vhost), { key: ({ client_id }) => client_id, none: "This vhost has no sessions." }),
    ),
  ];
}

function state({ client_id, node }) {
  if (!node) return status("note", "Away");
  const isDown = watch("nodes?figures=false").data?.some(({ name, running }) => name === node && !running);
  if (isDown) return status("warning", `On ${node}, which is down`); // Until the cluster gives that node up.
  return status("good", link(withQuery("connections", { search: client_id }), `On ${node}`));
}

function subscriptions({ subscriptions: all }) {
  const more = all.length > FILTERS_SHOWN && quiet(`and ${count(all.length - FILTERS_SHOWN)} more`);
  return h("p.subjects", all.length ? all.slice(0, FILTERS_SHOWN).map((each) => h("code", each)) : quiet("none"), more);
}

const expiry = ({ node, expires_at }) =>
  expires_at ? moment(expires_at) : quiet(node ? "not while connected" : "never");

const columns = (vhost) => [
  column("Client id", ({ client_id }) => visible(client_id), "", "client_id"),
  column("User", ({ user }) => user, "wide", "user"),
  column("State", state, "", "node"),
  column("Subscriptions", subscriptions, "folds"),
  column("Expires", expiry, "wide", "expires_at"),
  countColumn("Waiting", "messages", "number"),
  may("administrator") && column("Actions", (each) => button("End", () => askToEnd(vhost, each), "risky"), "buttons"),
];

function askToEnd(vhost, { client_id, messages, subscriptions, node }) {
  ask({
    title: `End the session of ${visible(client_id)}?`,
    action: "End session",
    isDestructive: true,
    body: () =>
      callout(
        "bad",
        `Destroys ${plural(messages, "waiting message")}, any that arrive before then, and `,
        `${plural(subscriptions.length, "subscription")}. `,
        node && "The client is disconnected. ",
        "It cannot be undone.",
      ),
    async submit() {
      const ended = await request("DELETE", path`mqtt/${vhost}/sessions/${client_id}`);
      return `The session is ended, with ${plural(ended.messages, "message")}.`;
    },
  });
}
