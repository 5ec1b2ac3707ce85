import { path, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { watch } from "../lib/live.js";
import { may } from "../lib/session.js";
import { SETTINGS } from "../parts/arguments.js";
import { ask, confirmDestruction, input, jsonObject, row, select, textarea, vhostSelect } from "../parts/forms.js";
import { column, table, watchVhostNames } from "../parts/table.js";
import { button, card, facts, heading, loaded, pairs, quiet } from "../parts/widgets.js";

const SUBJECTS = ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"];
const ARGUMENTS_ONLY = ["max-priority", "single-active-consumer"];

const POLICIES = {
  title: "Policies",
  noun: "policy",
  target: "policies",
  none: "None yet. A policy gives settings to every queue or exchange whose name matches, while they run.",
};
const OPERATOR_POLICIES = {
  title: "Operator policies",
  noun: "operator policy",
  target: "operator-policies",
  none: "None yet. An operator policy sets limits that no argument or policy can lift.",
};

const policyPath = (kind, { vhost, name }) => kind.target + path`/${vhost}/${name}`;

export const policiesPage = () => [
  heading("Policies"),
  policiesCard(POLICIES),
  may("administrator") && policiesCard(OPERATOR_POLICIES),
];

function policiesCard(kind) {
  const vhosts = watchVhostNames();
  const buttons = (policy) => [
    button("Edit", () => askForPolicy(kind, [policy.vhost], policy)),
    button("Delete", () => askToDelete(kind, policy), "risky"),
  ];
  const columns = [
    column("Name", ({ name }) => name),
    column("Vhost", ({ vhost }) => quiet(vhost), "wide"),
    column("Pattern", ({ pattern }) => h("code", pattern)),
    column("Applies to", (policy) => words(policy["apply-to"]), "wide"),
    column("Definition", ({ definition }) => pairs(definition), "wide"),
    column("Priority", ({ priority }) => priority, "number wide"),
    column("Actions", buttons, "buttons"),
  ];
  const create = vhosts && button(`New ${kind.noun}`, () => askForPolicy(kind, vhosts));
  return card(
    kind.title,
    loaded(watch(kind.target), (policies) => table(columns, policies, kind)),
    create,
  );
}

function askForPolicy(kind, vhosts, policy) {
  const keys = Object.entries(SETTINGS).filter(([key]) => !ARGUMENTS_ONLY.includes(key));
  ask({
    title: policy ? `Edit ${policy.name}` : `New ${kind.noun}`,
    action: "Save",
    body: () => [
      row(
        input("name", "Name", { required: true, value: policy?.name, readonly: Boolean(policy) }),
        vhostSelect(vhosts),
      ),
      input("pattern", "Pattern", {
        value: policy?.pattern,
        hint: "A regular expression for names. An empty one matches all.",
      }),
      row(
        select(
          "apply-to",
          "Applies to",
          SUBJECTS.map((name) => [name, words(name)]),
          { value: policy?.["apply-to"] ?? SUBJECTS[0] },
        ),
        input("priority", "Priority", {
          type: "number",
          value: policy?.priority ?? 0,
          hint: "Only the highest match applies.",
        }),
      ),
      textarea("definition", "Definition", {
        required: true,
        rows: 5,
        value: policy && writeJson(policy.definition, 2),
        placeholder: '{"max-length": 10000, "overflow": "reject-publish"}',
        hint: "It takes effect at once: a lower length limit may drop messages that are waiting.",
      }),
      h(
        "details",
        h("summary", "Common keys"),
        facts(Object.fromEntries(keys.map(([key, { meaning }]) => [key, meaning]))),
      ),
    ],
    async submit(values) {
      if (
        !policy &&
        (await request("GET", kind.target + path`/${values.vhost}`)).some(({ name }) => name === values.name)
      ) {
        throw new Error(`There is already one named ${values.name} in that vhost.`);
      }
      const definition = jsonObject(values.definition, "Definition");
      await request("PUT", policyPath(kind, values), { ...values, priority: Number(values.priority), definition });
      return `${values.name} is saved.`;
    },
  });
}

function askToDelete(kind, policy) {
  confirmDestruction(`Delete ${policy.name}?`, "What it matches loses its settings at once.", "Delete", async () => {
    await request("DELETE", policyPath(kind, policy));
    return `${policy.name} is deleted.`;
  });
}
