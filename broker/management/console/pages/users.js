// Users and their permissions.

import { path, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { watch } from "../lib/live.js";
import { go } from "../lib/route.js";
import { ask, checkbox, confirmDestruction, input, vhostSelect } from "../parts/forms.js";
import { column, pagedTable, search, table, toolbar, watchPage, watchVhostNames } from "../parts/table.js";
import { button, card, chip, heading, link, loaded, pairs, quiet } from "../parts/widgets.js";

const TAGS = {
  management: "Uses the console and the API, within their own vhosts.",
  policymaker: "Also sets policies there.",
  monitoring: "Also sees the nodes, and everybody's vhosts and connections.",
  administrator: "Does everything, and manages users and permissions.",
};

const PERMISSIONS = {
  title: "Permissions",
  noun: "permission",
  target: "permissions",
  none: "This user cannot open any vhost.",
  rights: {
    configure: ["Configure", "The queues and exchanges that they may declare and delete."],
    write: ["Write", "The exchanges that they may publish to, and the queues that they may bind."],
    read: ["Read", "The queues that they may consume and purge, and the exchanges that they may bind from."],
  },
};

const TOPIC_PERMISSIONS = {
  title: "Topic permissions",
  noun: "topic permission",
  target: "topic-permissions",
  isByExchange: true,
  none: "No routing key is restricted.",
  rights: {
    write: ["Write", "The routing keys that they may publish with."],
    read: ["Read", "The routing keys that they may bind with."],
  },
};

const userPath = (name) => path`users/${name}`;
const tagsOf = ({ tags }) => (tags.length ? h("span", tags.map(chip)) : quiet("AMQP only"));

export function usersPage() {
  const permissions = watch("permissions?columns=user,vhost").data;
  const byUser = Map.groupBy(permissions ?? [], ({ user }) => user);
  const columns = [
    column("Name", ({ name }) => link(userPath(name), name), "", "name"),
    column("Tags", tagsOf),
    column(
      "Vhosts",
      ({ name }) =>
        byUser
          .get(name)
          ?.map(({ vhost }) => vhost)
          .join(", ") ??
        (permissions && quiet("none")),
    ),
    column("Limits", ({ limits }) => pairs(limits), "wide"),
  ];
  return [
    heading("Users", { actions: button("New user", () => askForUser(), "primary") }),
    h(
      "section.card",
      toolbar(search("Search users")),
      pagedTable(watchPage("users", { columns: "name,tags,limits" }), columns, {}),
    ),
  ];
}

export function userPage(name) {
  const source = watch(`${userPath(name)}?columns=name,tags`);
  const user = source.data;
  return [
    heading(name, {
      above: link("users", "Users"),
      beside: user && tagsOf(user),
      actions: user && [button("Edit", () => askForUser(user)), button("Delete", () => askToDelete(name), "risky")],
    }),
    loaded(source, () => [PERMISSIONS, TOPIC_PERMISSIONS].map((kind) => permissionsCard(kind, name))),
  ];
}

function askForUser(user) {
  const hint = user && "Leave it empty to keep the present one. A new one ends their console sessions.";
  const tagBox = ([tag, meaning]) => checkbox(tag, tag, { hint: meaning, checked: user?.tags.includes(tag) });
  ask({
    title: user ? `Edit ${user.name}` : "New user",
    action: user ? "Save" : "Create",
    body: () => [
      !user && input("name", "Name", { required: true }),
      input("password", "Password", { type: "password", autocomplete: "new-password", required: !user, hint }),
      h("fieldset", h("legend", "Tags. An application needs none."), Object.entries(TAGS).map(tagBox)),
    ],
    async submit({ name = user.name, password, ...ticked }) {
      if (!user && (await request("GET", "users?columns=name")).some((each) => each.name === name)) {
        throw new Error(`There is already a user named ${name}.`);
      }
      const tags = [...Object.keys(ticked), ...(user?.tags.filter((tag) => !Object.hasOwn(TAGS, tag)) ?? [])];
      await request("PUT", userPath(name), { tags, password: password || undefined });
      go(userPath(name));
      return `${name} is saved.`;
    },
  });
}

function askToDelete(name) {
  confirmDestruction(
    `Delete ${name}?`,
    "Their permissions go, and their connections are closed.",
    "Delete",
    async () => {
      await request("DELETE", userPath(name));
      go("users");
      return `${name} is deleted.`;
    },
  );
}

const permissionPath = (kind, { vhost, user, exchange }) =>
  kind.target + path`/${vhost}/${user}` + (kind.isByExchange ? path`/${exchange}` : "");

function permissionsCard(kind, user) {
  const vhosts = watchVhostNames();
  const rights = (each) => pairs(Object.fromEntries(Object.keys(kind.rights).map((name) => [name, each[name]])));
  const buttons = (each) => [
    button("Edit", () => askToGrant(kind, each, [each.vhost])),
    button("Revoke", () => askToRevoke(kind, each)),
  ];
  const columns = [
    column("Vhost", ({ vhost, exchange }) => [vhost, exchange && h("div.quiet", `exchange ${exchange}`)]),
    column("Patterns", rights),
    column("Actions", buttons, "buttons"),
  ];
  const rows = (all) => table(columns, all, { key: (each) => permissionPath(kind, each), none: kind.none });
  const grant = vhosts && button(`Grant ${kind.noun}`, () => askToGrant(kind, { user }, vhosts));
  return card(kind.title, loaded(watch(`${userPath(user)}/${kind.target}`), rows), grant);
}

function askToGrant(kind, present, vhosts) {
  ask({
    title: `${kind.title} of ${present.user}`,
    action: "Grant",
    body: () => [
      vhostSelect(vhosts),
      kind.isByExchange &&
        input("exchange", "Exchange", { required: true, value: present.exchange, readonly: "exchange" in present }),
      h("p", "Each is a regular expression. ", h("code", ".*"), " allows everything, and an empty one nothing."),
      Object.entries(kind.rights).map(([name, [label, hint]]) =>
        input(name, label, { hint, value: present[name] ?? ".*" }),
      ),
    ],
    async submit(values) {
      await request("PUT", permissionPath(kind, { ...present, ...values }), values);
      return `The ${kind.noun} is granted.`;
    },
  });
}

function askToRevoke(kind, permission) {
  const { user, vhost, exchange } = permission;
  const consequence = kind.isByExchange
    ? `${user} may then use any routing key on ${exchange}.`
    : `${user} can then no longer use ${vhost}.`;
  confirmDestruction(`Revoke this ${kind.noun}?`, consequence, "Revoke", async () => {
    await request("DELETE", permissionPath(kind, permission));
    return `The ${kind.noun} is revoked.`;
  });
}
