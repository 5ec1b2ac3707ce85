// Users and their permissions.

import { path, request, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { go } from "../lib/route.js";
import { ask, askToDestroy } from "../parts/dialog.js";
import { editGuard, findIn } from "../parts/edits.js";
import { checkbox, fieldError, input, vhostSelect } from "../parts/forms.js";
import { askForLimits, limitsInWords, USER } from "../parts/limits.js";
import { column, pagedTable, search, table, toolbar, watchPage, watchVhostNames } from "../parts/table.js";
import { button, callout, card, chip, heading, link, loaded, pairs, quiet } from "../parts/widgets.js";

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
    column("Name", ({ name }) => link(userPath(name), visible(name)), "", "name"),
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
    column("Limits", ({ limits }) => limitsInWords(limits), "folds"),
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
  // From the list, since /api/users/without-permissions is not the user of that name.
  const source = watch(withQuery("users", { name, columns: "name,tags,limits" }));
  const user = source.data?.find((each) => each.name === name);
  return [
    heading(name, {
      above: link("users", "Users"),
      beside: user && [tagsOf(user), quiet(limitsInWords(user.limits))],
      actions: user && [
        button("Edit", () => askForUser(user)),
        button("Limits", () => askForLimits(USER, name, user.limits)),
        button("Delete", () => askToDelete(name), "risky"),
      ],
    }),
    loaded(source, () =>
      user
        ? [PERMISSIONS, TOPIC_PERMISSIONS].map((kind) => permissionsCard(kind, name))
        : callout("bad", "There is no such user."),
    ),
  ];
}

const findUser = (name) => findIn("users", { name }, "name,tags");
const ticksOf = ({ tags }) => Object.fromEntries(Object.keys(TAGS).map((tag) => [tag, tags.includes(tag)]));

function askForUser(user) {
  const checkUnchanged = user && editGuard(user, () => findUser(user.name), ticksOf);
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
    async submit({ name = user.name, password, ...ticked }, form) {
      if (!user && (await findUser(name))) throw fieldError("name", `There is already a user named ${name}.`);
      const otherTags = user ? (await checkUnchanged(form)).tags.filter((tag) => !Object.hasOwn(TAGS, tag)) : [];
      const tags = [...Object.keys(ticked), ...otherTags];
      await request("PUT", userPath(name), { tags, password: password || undefined });
      go(userPath(name));
      return `${name} is saved.`;
    },
  });
}

function askToDelete(name) {
  askToDestroy(`Delete ${name}?`, "Delete", userPath(name), async () => {
    await request("DELETE", userPath(name));
    go("users");
    return `${name} is deleted.`;
  });
}

const permissionPath = (kind, { vhost, user, exchange }) =>
  kind.target + path`/${vhost}/${user}` + (kind.isByExchange ? path`/${exchange}` : "");

const patternsOf = (kind, permission) =>
  Object.fromEntries(Object.keys(kind.rights).map((name) => [name, permission[name]]));

function permissionsCard(kind, user) {
  const vhosts = watchVhostNames();
  const buttons = (each) => [
    button("Edit", () => askToEditPermission(kind, each)),
    button("Revoke", () => askToRevoke(kind, each)),
  ];
  const columns = [
    column("Vhost", ({ vhost, exchange }) => [vhost, exchange && h("div.quiet", `exchange ${exchange}`)]),
    column("Patterns", (each) => pairs(patternsOf(kind, each))),
    column("Actions", buttons, "buttons"),
  ];
  const rows = (all) => table(columns, all, { key: (each) => permissionPath(kind, each), none: kind.none });
  const grant = vhosts && button(`Grant ${kind.noun}`, () => askToGrant(kind, user, vhosts));
  return card(kind.title, loaded(watch(`${userPath(user)}/${kind.target}`), rows), grant);
}

const findPermission = (kind, { user, vhost, exchange }) =>
  findIn(`${userPath(user)}/${kind.target}`, { vhost, exchange });

const patternFields = (kind, present) => [
  h("p", "Each is a regular expression. ", h("code", ".*"), " allows everything, and an empty one nothing."),
  Object.entries(kind.rights).map(([name, [label, hint]]) =>
    input(name, label, { hint, value: present?.[name] ?? ".*" }),
  ),
];

function askToGrant(kind, user, vhosts) {
  ask({
    title: `${kind.title} of ${user}`,
    action: "Grant",
    body: () => [
      vhostSelect(vhosts),
      kind.isByExchange && input("exchange", "Exchange", { required: true }),
      patternFields(kind),
    ],
    async submit(values) {
      if (await findPermission(kind, { user, ...values })) {
        const field = kind.isByExchange ? "exchange" : "vhost";
        throw fieldError(field, `${user} has a ${kind.noun} there already, which is left as it is. Edit changes it.`);
      }
      await request("PUT", permissionPath(kind, { user, ...values }), values);
      return `The ${kind.noun} is granted.`;
    },
  });
}

function askToEditPermission(kind, permission) {
  const { user, vhost, exchange } = permission;
  const checkUnchanged = editGuard(
    permission,
    () => findPermission(kind, permission),
    (each) => patternsOf(kind, each),
  );
  ask({
    title: `${kind.title} of ${user}${exchange ? ` on ${exchange}` : ""} in vhost ${vhost}`,
    action: "Save",
    body: () => patternFields(kind, permission),
    async submit(values, form) {
      await checkUnchanged(form);
      await request("PUT", permissionPath(kind, permission), values);
      return `The ${kind.noun} is saved.`;
    },
  });
}

function askToRevoke(kind, permission) {
  const { user, vhost, exchange } = permission;
  const target = permissionPath(kind, permission);
  ask({
    title: `Revoke this ${kind.noun} in vhost ${vhost}?`,
    action: "Revoke",
    isDestructive: true,
    body: () => kind.isByExchange && h("p", `${user} may then use any routing key on ${exchange}.`),
    impact: () => !kind.isByExchange && { target },
    async submit() {
      await request("DELETE", target);
      return `The ${kind.noun} is revoked.`;
    },
  });
}
