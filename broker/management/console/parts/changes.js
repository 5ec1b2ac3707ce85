// Changing a queue in place: its arguments, its type and its replicas.

import { path, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { list, plural } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { hurry, watch } from "../lib/live.js";
import { queuePath } from "../lib/route.js";
import { argumentFields, argumentsFrom, blameArgument } from "./arguments.js";
import { ask } from "./dialog.js";
import { checkbox, input, select } from "./forms.js";
import { callout, inVhost, loaded } from "./widgets.js";

/** Only what was edited is sent, so it undoes nobody else's change. */
export function askToChange(queue) {
  const { "x-queue-type": _, ...present } = queue.arguments;
  function amendment(values) {
    const wanted = argumentsFrom(values);
    const edited = Object.keys({ ...present, ...wanted }).filter(
      (key) => writeJson(present[key]) !== writeJson(wanted[key]),
    );
    return {
      ...(values.quorum && { type: "quorum" }),
      ...(values.replicas && { replicas: Number(values.replicas) }),
      ...(edited.length > 0 && { arguments: Object.fromEntries(edited.map((key) => [key, wanted[key] ?? null])) }),
    };
  }
  const hint = `Now ${queue.target_replicas}. With 0, arguments and policies decide again.`;
  ask({
    title: `Change ${inVhost(queue)}`,
    action: "Change",
    body: () => [
      h("p", "It keeps its consumers, and programs that declare it in the old way keep working."),
      queue.durable && [
        queue.type === "classic" &&
          checkbox("quorum", "Make it a quorum queue", { hint: "It cannot be made classic again." }),
        input("replicas", "Replicas", { type: "number", min: 0, max: 15, placeholder: "Unchanged", hint }),
      ],
      argumentFields(queue.type === "stream", present),
    ],
    impact: (values) => ({ target: queuePath(queue), body: amendment(values) }),
    blame: blameArgument,
    async submit(values) {
      const body = amendment(values);
      if (!Object.keys(body).length) return ["note", "Nothing was changed."];
      await request("PATCH", queuePath(queue), body);
      hurry();
      return `${queue.name} is changed.`;
    },
  });
}

async function setReplica({ vhost, name }, method, verb, node) {
  await request(method, path`queues/quorum/${vhost}/${name}/replicas/${verb}`, { node });
  hurry();
}

export function askToAddReplica(queue) {
  const nodeField = (nodes) => {
    const free = nodes.filter(
      ({ name, running, being_drained }) => running && !being_drained && !queue.members.includes(name),
    );
    const choices = free.map(({ name, zone }) => [name, zone ? `${name}, in zone ${zone}` : name]);
    const hint = free.length ? "Balancing never takes this replica away." : "Every node in service has one already.";
    return select("node", "On node", choices, { required: true, hint });
  };
  ask({
    title: `Add a replica of ${inVhost(queue)}`,
    action: "Add replica",
    body: () => loaded(watch("nodes?figures=false&columns=name,zone,running,being_drained"), nodeField),
    blame: () => "node",
    submit: ({ node }) => setReplica(queue, "POST", "add", node).then(() => `${node} is getting a replica.`),
  });
}

export function askToRemoveReplica(queue, node) {
  const left = queue.members.filter((each) => each !== node);
  const unready = left.filter((each) => !queue.online.includes(each) || queue.joining.includes(each));
  ask({
    title: `Remove the replica of ${queue.name} on ${node}?`,
    action: "Remove replica",
    isDestructive: true,
    body: () => [
      h(
        "p",
        `It keeps ${plural(left.length, "replica")}, on ${list(left.toSorted())}. Balancing never puts this one back.`,
      ),
      left.length === 1 && callout("warning", "With one, losing that node's disk loses the messages."),
      left.length === 2 && callout("warning", "With two, it stops whenever either is down."),
      unready.length > 0 && callout("warning", `Of those, down or still joining: ${list(unready)}.`),
    ],
    submit: () => setReplica(queue, "DELETE", "delete", node).then(() => `${node} is giving up its replica.`),
  });
}
