import { path, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, visible, words } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { watch } from "../lib/live.js";
import { may } from "../lib/session.js";
import { SETTINGS } from "../parts/arguments.js";
import { ask, askToDestroy } from "../parts/dialog.js";
import { editGuard, findIn } from "../parts/edits.js";
import { fieldError, input, jsonObject, row, select, textarea, vhostSelect } from "../parts/forms.js";
import { column, table, watchVhostNames } from "../parts/table.js";
import {
  button,
  card,
  exchangeLink,
  facts,
  heading,
  inVhost,
  loaded,
  pairs,
  queueLink,
  quiet,
} from "../parts/widgets.js";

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
  const uses = watch(`policy-uses/${kind.target}`).data;
  const inForce = ({ vhost, name }) => uses && subjects(uses.find((use) => use.vhost === vhost && use.name === name));
  const buttons = (policy) => [
    button("Edit", () => askForPolicy(kind, [policy.vhost], policy)),
    button("Delete", () => askToDelete(kind, policy), "risky"),
  ];
  const columns = [
    column("Name", ({ name }) => visible(name)),
    column("Vhost", ({ vhost }) => quiet(vhost), "folds"),
    column("Pattern", ({ pattern }) => h("code", pattern)),
    column("Applies to", (policy) => words(policy["apply-to"]), "folds"),
    column("Definition", ({ definition }) => pairs(definition), "folds"),
    column("Priority", ({ priority }) => priority, "folds"),
    column("In force on", inForce, "folds"),
    column("Actions", buttons, "buttons"),
  ];
  const create = vhosts && button(`New ${kind.noun}`, () => askForPolicy(kind, vhosts));
  return card(
    kind.title,
    loaded(watch(kind.target), (policies) => table(columns, policies, kind)),
    create,
  );
}

function subjects(use) {
  if (!use) return quiet("nothing");
  const { vhost, queues, exchanges, more } = use;
  const links = (names, linkOf) => names.map((name) => linkOf({ vhost, name }));
  return h(
    "p.subjects",
    links(queues, queueLink),
    links(exchanges, exchangeLink),
    more > 0 && quiet(`and ${count(more)} more`),
  );
}

const fieldsOf = (policy) => ({
  pattern: policy.pattern,
  "apply-to": policy["apply-to"],
  priority: String(policy.priority),
  definition: writeJson(policy.definition, 2),
});

const ruleFrom = (values) => ({
  pattern: values.pattern,
  "apply-to": values["apply-to"],
  priority: Number(values.priority),
  definition: jsonObject(values.definition, "definition"),
});

function askForPolicy(kind, vhosts, policy) {
  const find = ({ vhost, name }) => findIn(kind.target + path`/${vhost}`, { name });
  const checkUnchanged = policy && editGuard(policy, () => find(policy), fieldsOf);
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
        hint: "It takes effect at once, and in place of any other policy that it outranks.",
      }),
      h(
        "details",
        h("summary", "Common keys"),
        facts(Object.fromEntries(keys.map(([key, { meaning }]) => [key, meaning]))),
      ),
    ],
    impact: (values) =>
      values.name && values.definition && { target: policyPath(kind, values), body: ruleFrom(values) },
    blame: (reason) =>
      /expression|pattern/.test(reason) ? "pattern" : /policy (key|sett|prov)/.test(reason) && "definition",
    async submit(values, form) {
      if (policy) await checkUnchanged(form);
      else if (await find(values)) throw fieldError("name", `There is already one named ${values.name} in that vhost.`);
      await request("PUT", policyPath(kind, values), ruleFrom(values));
      return `${values.name} is saved.`;
    },
  });
}

function askToDelete(kind, policy) {
  askToDestroy(`Delete ${inVhost(policy)}?`, "Delete", policyPath(kind, policy), async () => {
    await request("DELETE", policyPath(kind, policy));
    return `${policy.name} is deleted.`;
  });
}
