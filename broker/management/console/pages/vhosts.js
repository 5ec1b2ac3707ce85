import { path, request, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { atLeast, visible } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { ask } from "../parts/dialog.js";
import { editGuard, findIn } from "../parts/edits.js";
import { checkbox, fieldError, input, select } from "../parts/forms.js";
import { askForLimits, limitsInWords, VHOST } from "../parts/limits.js";
import { column, pagedTable, search, toolbar, watchPage } from "../parts/table.js";
import { button, chip, heading, link, quiet } from "../parts/widgets.js";

const NO_TYPE = "undefined"; // The API's word for it.

export function vhostsPage() {
  const byVhost = Map.groupBy(watch("permissions?columns=user,vhost").data ?? [], ({ vhost }) => vhost);
  const limits = watch("vhost-limits").data;
  const limitsOf = ({ name }) => limits?.find(({ vhost }) => vhost === name)?.value;
  const title = ({ name, protected_from_deletion, description }) => [
    link(withQuery("queues", { vhost: name }), visible(name)),
    protected_from_deletion && chip("protected"),
    h("div.quiet", description),
  ];
  const users = ({ name }) =>
    h(
      "p.subjects",
      byVhost.get(name)?.map(({ user }) => link(path`users/${user}`, user)),
    );
  const buttons = (vhost) => [
    button("Edit", () => askForVhost(vhost)),
    limits && button("Limits", () => askForLimits(VHOST, vhost.name, limitsOf(vhost))),
    button("Delete", () => askToDelete(vhost), "risky"),
  ];
  const columns = [
    column("Name", title, "", "name"),
    column("Users", users, "wide"),
    column("Default type", ({ default_queue_type: type }) => (type === NO_TYPE ? quiet("none") : type), "wide"),
    column("Limits", (vhost) => limitsInWords(limitsOf(vhost)), "folds"),
    column("Messages", (vhost) => atLeast(vhost.messages, vhost.queues_without_figures), "number", "messages"),
    column("Actions", buttons, "buttons"),
  ];
  return [
    heading("Vhosts", { actions: button("New vhost", () => askForVhost(), "primary") }),
    h(
      "section.card",
      toolbar(search("Search vhosts")),
      pagedTable(watchPage("vhosts"), columns, { none: "There are no vhosts." }),
    ),
  ];
}

const findVhost = (name) => findIn("vhosts", { name });
const fieldsOf = ({ description, default_queue_type, protected_from_deletion }) => ({
  description,
  default_queue_type,
  isProtected: protected_from_deletion,
});

function askForVhost(vhost) {
  const checkUnchanged = vhost && editGuard(vhost, () => findVhost(vhost.name), fieldsOf);
  ask({
    title: vhost ? `Edit ${vhost.name}` : "New vhost",
    action: vhost ? "Save" : "Create",
    body: () => [
      !vhost && input("name", "Name", { required: true, hint: "You get every permission in it." }),
      input("description", "Description", { value: vhost?.description }),
      select("default_queue_type", "Default queue type", [[NO_TYPE, "None"], "quorum", "classic", "stream"], {
        value: vhost?.default_queue_type ?? NO_TYPE,
        hint: "For durable queues that name no type. With none, they are replicated classic queues.",
      }),
      checkbox("isProtected", "Protect from deletion", { checked: vhost?.protected_from_deletion }),
    ],
    async submit({ name = vhost.name, isProtected, ...values }, form) {
      if (vhost) await checkUnchanged(form);
      else if (await findVhost(name)) throw fieldError("name", `There is already a vhost named ${name}.`);
      await request("PUT", path`vhosts/${name}`, { ...values, protected_from_deletion: Boolean(isProtected) });
      return `${name} is saved.`;
    },
  });
}

function askToDelete({ name }) {
  ask({
    title: `Delete vhost ${name}?`,
    action: "Delete",
    isDestructive: true,
    body: () => input("name", "Type its name to go on", { required: true }),
    impact: () => ({ target: path`vhosts/${name}` }),
    async submit(values) {
      if (values.name !== name) throw fieldError("name", "That is not its name.");
      await request("DELETE", path`vhosts/${name}`);
      return `${name} is deleted.`;
    },
  });
}
