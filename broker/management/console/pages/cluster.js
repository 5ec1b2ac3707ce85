// Which node leads and holds what.

import { path, request, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, list, plural } from "../lib/format.js";
import { hurry, watch } from "../lib/live.js";
import { currentRoute } from "../lib/route.js";
import { may } from "../lib/session.js";
import { act, ask } from "../parts/dialog.js";
import { checkbox, fieldError, input } from "../parts/forms.js";
import { CONCERNS, nodeStatus, watchNodes } from "../parts/health.js";
import { column, filter, pagedTable, search, table, toolbar, watchPage } from "../parts/table.js";
import {
  button,
  callout,
  card,
  chip,
  facts,
  heading,
  inVhost,
  loaded,
  meter,
  queueLink,
  quiet,
  status,
} from "../parts/widgets.js";

const NAMED_MAX = 5;
const PLACEMENT_FIELDS = "name,vhost,leader,members,online,joining,replica_lag";

const WORKER_COLUMNS = [
  column("Worker", ({ index, running, retiring }) =>
    retiring
      ? status("note", `${index}, retiring`)
      : running
        ? status("good", `${index}`)
        : status("bad", `${index}, down`),
  ),
  column("Leads", (worker) => count(worker.queue_leaders), "number"),
  column("Clients", (worker) => count(worker.connections), "number"),
  column("Memory", (worker) => bytes(worker.mem_used), "number"),
];

export function clusterPage() {
  const [nodes, balance] = [watchNodes(), watch("rebalance/queues").data];
  const queues = watchPage("queues", { columns: PLACEMENT_FIELDS, concern: currentRoute().query.concern });
  const concerns = ["no_majority", "replica_missing", "replica_lagging", "unreplicated", "zone_critical"];
  const choices = [["", "All queues"], ...concerns.map((name) => [name, CONCERNS[name].label])];
  const dutiesOf = (node) => balance?.nodes.find(({ name }) => name === node.name);
  return [
    heading("Cluster", { actions: may("administrator") && button("Rebalance leaders", askToRebalance) }),
    balance &&
      balance.queues_to_move + balance.leaders_to_move > 0 &&
      callout(
        "note",
        `Still to move: ${plural(balance.queues_to_move, "queue")} and ${plural(balance.leaders_to_move, "leader")}.`,
      ),
    loaded(nodes, (all) => [
      h(
        "div.nodes",
        all.map((node) =>
          nodeCard(
            node,
            dutiesOf(node),
            all.some((each) => each.has_majority),
          ),
        ),
      ),
      card("Replicas", [
        toolbar(search("Search queues"), filter("concern", "Concern", choices)),
        h("div.placement", pagedTable(queues, placementColumns(all), { none: "There are no queues to show." })),
      ]),
    ]),
  ];
}

/** Only leaders know of a lag, so without a majority it is unknown. */
function nodeCard(node, duties, hasMajority) {
  const lag = hasMajority ? node.replica_lag : null;
  const held = node.queue_replicas ?? duties?.replicas;
  const gauge = (text, share) => [text, meter(share)];
  const running = () => ({
    Leads: gauge(`${count(node.queue_leaders)} of the ${count(held)} it holds`, node.queue_leaders / held),
    Memory: gauge(`${bytes(node.mem_used)} of ${bytes(node.mem_limit)}`, node.mem_used / node.mem_limit),
    "Disk free": [bytes(node.disk_free), h("small.below", `Alarm at ${bytes(node.disk_free_limit)}`)],
    Connections: count(node.connections),
    "Up for": duration(node.uptime && node.uptime / 1000),
  });
  return h(
    "section.card.node",
    { key: node.name, class: !node.running && "down", "aria-label": `Node ${node.name}` },
    h(
      "header",
      h("div.title", h("h2", node.name), node.zone && chip(`zone ${node.zone}`)),
      duties?.state === "leaving" && node.running ? status("note", "Leaving") : nodeStatus(node),
    ),
    facts({
      ...(node.running ? running() : { Holds: plural(held, "replica") }),
      "Replica lag": lag == null ? count(lag) : `${count(lag)} log ${lag === 1 ? "entry" : "entries"}`,
      Address: node.address || null,
    }),
    node.running && node.workers?.length > 1 && table(WORKER_COLUMNS, node.workers, { key: ({ index }) => index }),
    may("administrator") &&
      h(
        "div.actions",
        node.being_drained
          ? button("Return to service", () => undrain(node))
          : node.running && button("Drain", () => askToDrain(node)),
        !(duties?.state === "leaving" && node.running) && button("Remove", () => askToRemove(node), "risky"),
      ),
  );
}

function placementColumns(nodes) {
  const replica = (node) => (queue) => {
    if (!queue.members.includes(node.name)) return null;
    const lag = queue.replica_lag?.[node.name];
    const behind = lag > 0 && h("small", `${count(lag)} behind`);
    if (node.running && queue.joining.includes(node.name)) return [h("span.replica.joining", "Joining"), behind];
    if (!node.running || !queue.online.includes(node.name)) return [status("bad", "Down"), behind];
    return queue.leader === node.name ? h("span.replica.leader", "Leader") : [h("span.replica", "Follower"), behind];
  };
  return [
    column("Queue", queueLink, "", "name"),
    column("Vhost", (queue) => quiet(queue.vhost), "folds", "vhost"),
    ...nodes.map((node) => column(node.name, replica(node), "holder")),
  ];
}

function askToDrain({ name }) {
  ask({
    title: `Drain ${name}?`,
    impact: () => ({ target: path`nodes/${name}/drain` }),
    action: "Drain",
    async submit() {
      await request("PUT", path`nodes/${name}/drain`);
      return `${name} is draining.`;
    },
  });
}

function askToRemove({ name, running }) {
  const target = path`nodes/${name}`;
  const course = running
    ? "It is drained, its replicas move off, and it exits. Until then, Return to service calls that off."
    : "It is removed at once, and its queues make new replicas elsewhere.";
  ask({
    title: `Remove ${name} from the cluster?`,
    action: "Remove",
    isDestructive: true,
    body: () => [
      h("p", `${course} Its data directory can never join again.`),
      !running &&
        checkbox("force", "Even if queues have no majority without it", {
          hint: "They may lose messages. Tick this only if the node has really stopped.",
        }),
      input("name", "Type its name to go on", { required: true }),
    ],
    impact: () => ({ target }),
    async submit(values) {
      if (values.name !== name) throw fieldError("name", "That is not its name.");
      const { state, queues_with_losses: harmed } = await request(
        "DELETE",
        withQuery(target, { force: Boolean(values.force) }),
      );
      hurry();
      if (state !== "removed") return ["note", `${name} is leaving.`];
      if (!harmed.length) return `${name} is removed.`;
      const first = list(harmed.slice(0, NAMED_MAX).map(inVhost));
      return [
        "warning",
        `${name} is removed. ${plural(harmed.length, "queue")} may have lost messages, such as ${first}.`,
      ];
    },
  });
}

function undrain({ name }) {
  act(async () => {
    await request("DELETE", path`nodes/${name}/drain`);
    return `${name} is back in service. Rebalance to give it leaders again.`;
  });
}

function askToRebalance() {
  ask({
    title: "Rebalance leaders?",
    body: () =>
      h("p", "Leaders are shared out among the nodes in service. A queue pauses briefly as its leader changes."),
    action: "Rebalance",
    async submit() {
      const { leaders_to_move } = await request("POST", "rebalance/queues");
      hurry();
      return leaders_to_move ? `Moving ${plural(leaders_to_move, "leader")}.` : "The leaders are already balanced.";
    },
  });
}
