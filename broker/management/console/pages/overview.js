// Is my data safe, and is anything backing up?

import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { atLeast, bytes, clock, count, duration, list, plural, rate, rateOf } from "../lib/format.js";
import { staleSource, watch } from "../lib/live.js";
import { may } from "../lib/session.js";
import { readyWithTrend } from "../parts/cells.js";
import { historyCharts } from "../parts/chart.js";
import { CONCERNS, nodeStatus, stoppedWorkers, watchNodes } from "../parts/health.js";
import { LIMITS } from "../parts/limits.js";
import { isPaused, isTroubled } from "../parts/links.js";
import { column, table } from "../parts/table.js";
import { callout, card, figures, heading, icon, inVhost, link, loaded, queueLink, quiet } from "../parts/widgets.js";

export function overviewPage() {
  const [overview, attention] = [watch("overview"), watch("attention")];
  const nodes = may("monitoring") && watchNodes();
  const history = may("monitoring") && watch("history");
  return [
    heading("Overview", { actions: overview.data && totals(overview.data) }),
    loaded(overview, (cluster) =>
      loaded(attention, (queues) => {
        const down = nodes.data?.filter((node) => !node.running).map(({ name }) => name) ?? cluster.unreachable_nodes;
        const cutOff = nodes.data?.filter(({ partitions }) => partitions?.length) ?? [];
        const state = { ...cluster, ...queues, down, cutOff };
        const problems = [
          ...clusterProblems(state, nodes.data ?? []),
          lostProblem(state),
          ...queueProblems(state),
          ...limitProblems(),
          ...(may("monitoring") ? linkProblems() : []),
        ].filter(Boolean);
        return [
          h("div.columns", verdict("Is my data safe?", safety(state)), verdict("Is anything backing up?", flow(state))),
          problems.length > 0 && card("Needs attention", h("ul.problems", problems)),
          history ? historyCharts(history, "Backlog, streams included", { withConfirms: true }) : currentRates(cluster),
          h("div.columns", card("Longest queues", longest(state)), nodes && card("Nodes", loaded(nodes, nodeTable))),
        ];
      }),
    ),
  ];
}

function totals({ object_totals, node, product_version, unreachable_nodes }) {
  const total = (noun) => {
    const [amount, isPartial] = [object_totals[`${noun}s`], noun !== "queue" && unreachable_nodes.length > 0];
    return link(`${noun}s`, isPartial ? `${atLeast(amount, true)} ${noun}s` : plural(amount, noun));
  };
  return h("p.totals", ["queue", "connection", "consumer"].map(total), quiet(`${product_version} on ${node}`));
}

const are = (amount) => `${plural(amount, "queue")} ${amount === 1 ? "is" : "are"}`;
const have = (amount) => `${plural(amount, "queue")} ${amount === 1 ? "has" : "have"}`;
const countOf = ({ concerns }, name) => concerns[name]?.count ?? 0;
const uncounted = (state) => countOf(state, "no_majority") + countOf(state, "no_leader");

/** From the gravest case down, so that no further trouble can make the answer milder. */
function safety(state) {
  const { down, has_majority, node, node_count, lost } = state;
  const [stopped, electing, short, lagging, single] = [
    "no_majority",
    "no_leader",
    "replica_missing",
    "replica_lagging",
    "unreplicated",
  ].map((name) => countOf(state, name));
  const absent = down.length ? `${list(down)} ${down.length === 1 ? "is" : "are"} down. ` : "";
  if (!has_majority) {
    return [
      "bad",
      "This node has no majority",
      `${absent}${node} can confirm nothing that is replicated. Try another node.`,
    ];
  }
  if (stopped) {
    return [
      "bad",
      `${are(stopped)} out of service`,
      `${absent}What was stored is out of reach until enough replicas return.`,
    ];
  }
  if (lost.count) {
    const headline = `${plural(lost.count, "queue")} ${lost.count === 1 ? "was" : "were"} lost`;
    return ["bad", headline, `${absent}A queue that is not durable ends with its node.`];
  }
  // A death is known before what it did to the queues, and the counts from before it must not reassure.
  if (down.some((name) => !state.unreachable_nodes.includes(name))) return ["warning", "Checking the queues", absent];
  if (single) {
    const others = short ? `${are(short)} short of a replica.` : "All other durable queues are replicated.";
    return ["warning", `${have(single)} only one copy`, absent + others];
  }
  if (electing) return ["warning", `Safe, but ${are(electing)} paused`, `${absent}The replicas are electing a leader.`];
  if (short || down.length) {
    return [
      "warning",
      "Safe, with less to spare",
      `${absent}${short ? `${are(short)} short of a replica.` : "Every queue has a majority."}`,
    ];
  }
  if (state.cutOff.length) {
    const names = list(state.cutOff.map(({ name }) => name));
    return ["warning", "Safe, with less to spare", `Not every node can be reached from ${names}.`];
  }
  if (node_count === 1)
    return ["note", "As safe as one disk", "This node is alone. Three nodes survive the loss of any one."];
  if (lagging) return ["warning", "Safe, with less to spare", `${have(lagging)} a replica that is catching up.`];
  if (node_count === 2)
    return ["note", "Safe, while both nodes run", "Two nodes need each other. Three survive the loss of any one."];
  return ["good", "Your data is safe", `All ${node_count} nodes are up, and every durable queue has all its replicas.`];
}

function flow(state) {
  const {
    alarms,
    messages_ready,
    longest: [first],
  } = state;
  const growing = countOf(state, "growing_without_consumer") + countOf(state, "falling_behind");
  const unknown = uncounted(state);
  const known = first
    ? [`${plural(messages_ready, "message")} waiting, ${count(first.messages_ready)} in `, queueLink(first), ". "]
    : !unknown && "No message is waiting for a consumer.";
  const waiting = [known, unknown > 0 && `${have(unknown)} no leader, and so no figures.`];
  if (alarms.length) return ["bad", "Publishers are blocked", ["A node is low on memory or disk. ", waiting]];
  if (growing) return ["warning", `${are(growing)} growing`, waiting];
  if (unknown) return ["note", `Unknown for ${plural(unknown, "queue")}`, waiting];
  return ["good", "Nothing is backing up", waiting];
}

function verdict(question, answer) {
  const [level, headline, detail] = staleSource() ? ["note", "Unknown", "This node has stopped answering."] : answer;
  return h(
    "section.card.verdict",
    { class: level, "aria-label": question },
    h("h2", question),
    h("p.answer", { "aria-live": "polite" }, icon(level), headline),
    h("p", detail),
  );
}

const problem = (level, title, meaning, subjects) =>
  h("li", { key: title }, icon(level), h("div", h("strong", title), " ", quiet(meaning), h("p.subjects", subjects)));

function clusterProblems({ down, cutOff, alarms, critical_zones: zones = [] }, nodes) {
  return [
    ...down.map((name) => problem("bad", `Node ${name} is down`, "It has stopped, or this node cannot reach it.")),
    ...alarms.map(({ node, resource }) =>
      problem("bad", `Node ${node} is low on ${resource}`, "All publishers are blocked. Consuming and purging go on."),
    ),
    ...nodes
      .filter((node) => stoppedWorkers(node).length)
      .map(({ name }) => problem("warning", `A worker of node ${name} is down`, "Its replicas count as missing.")),
    zones.length > 0 &&
      problem(
        "warning",
        "The cluster depends on one zone",
        `It has no majority without ${zones.join(", or without ")}.`,
      ),
    ...cutOff.map(({ name, partitions }) =>
      problem("warning", `Node ${name} is cut off`, `It cannot reach ${list(partitions)}.`),
    ),
    ...nodes
      .filter((node) => node.being_drained)
      .map(({ name }) => problem("note", `Node ${name} is drained`, "It takes no clients.")),
  ];
}

function lostProblem({ lost }) {
  const named = lost.queues.map((queue) =>
    h("span", `${inVhost(queue)}, with ${queue.node} at ${clock(queue.lost_at)}`),
  );
  const more = lost.count > named.length && quiet(`and ${count(lost.count - named.length)} more`);
  return lost.count > 0 && problem("bad", "Lost", "Not durable, and gone with their messages.", [named, more]);
}

function queueProblems({ concerns }) {
  return Object.entries(CONCERNS).flatMap(([name, { level, label, meaning }]) => {
    if (!concerns[name]) return [];
    const { count: total, queues } = concerns[name];
    const more = total > queues.length && link(`queues?concern=${name}`, `and ${count(total - queues.length)} more`);
    return problem(level, label, meaning, [queues.map(queueLink), more]);
  });
}

const SUBJECTS_MAX = 5;

/** Nothing, unless there are some. */
function problemOf(items, level, title, meaning, subject) {
  const more = items.length > SUBJECTS_MAX && quiet(`and ${count(items.length - SUBJECTS_MAX)} more`);
  return items.length > 0 && problem(level, title, meaning, [items.slice(0, SUBJECTS_MAX).map(subject), more]);
}

function limitProblems() {
  const reached = (watch("vhost-usage").data ?? []).filter((row) => row.reached);
  return [...Map.groupBy(reached, ({ limit }) => LIMITS[limit])].map(([{ label, consequence }, rows]) =>
    problemOf(rows, "warning", `Limit reached: ${label.toLowerCase()}`, consequence, ({ vhost }) =>
      link("limits", `vhost ${vhost}`),
    ),
  );
}

function linkProblems() {
  const [shovels, federation, migrations] = ["shovels", "federation-links", "migrations"].map(
    (target) => watch(target).data ?? [],
  );
  const [shovel, federated] = [({ name }) => link("links", name), (each) => link("links/federation", each[each.type])];
  const migration = ({ vhost }) => link(path`links/migrations/${vhost}`, `vhost ${vhost}`);
  const stuck = "Messages wait at the source.";
  return [
    problemOf(shovels.filter(isTroubled), "warning", "Shovel held up", stuck, shovel),
    problemOf(federation.filter(isTroubled), "warning", "Federation held up", stuck, federated),
    problemOf(migrations.filter(isTroubled), "warning", "Migration held up", stuck, migration),
    problemOf(
      migrations.filter((each) => !isPaused(each) && !isTroubled(each)),
      "note",
      "Migration under way",
      "Messages are moving between brokers.",
      migration,
    ),
  ];
}

function currentRates(cluster) {
  const rates = { Publish: "publish", Confirm: "confirm", Deliver: "deliver_get", Ack: "ack" };
  return figures(
    Object.fromEntries(Object.entries(rates).map(([label, name]) => [label, rate(rateOf(cluster, name))])),
  );
}

function longest(state) {
  const columns = [
    column("Queue", queueLink),
    column("Ready", readyWithTrend, "number"),
    column("Oldest", (queue) => duration(queue.oldest_message_age), "number"),
    column("Consumers", (queue) => count(queue.consumers), "number"),
  ];
  const unknown = uncounted(state);
  return [
    unknown > 0 && callout("note", `${have(unknown)} no figures, and may be longer.`),
    (state.longest.length > 0 || !unknown) && table(columns, state.longest, { none: "No queue has messages waiting." }),
  ];
}

function nodeTable(nodes) {
  const columns = [
    column("Node", ({ name }) => link("cluster", name)),
    column("State", nodeStatus),
    column("Leads", (node) => count(node.queue_leaders), "number"),
    column("Memory", (node) => bytes(node.mem_used), "number wide"),
    column("Disk free", (node) => bytes(node.disk_free), "number"),
  ];
  return table(columns, nodes, { none: "The cluster has not formed yet." });
}
