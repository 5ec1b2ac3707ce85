// What the states of queues and nodes mean, in words.

import { FAST_MS, hurry, watch } from "../lib/live.js";
import { status } from "./widgets.js";

const concern = (level, label, meaning) => ({ level, label, meaning });

/** The gravest first. */
export const CONCERNS = {
  no_majority: concern(
    "bad",
    "No majority",
    "Too few replicas are up. Nothing goes in or out until their nodes return.",
  ),
  no_leader: concern("warning", "Electing a leader", "Clients wait until the replicas have chosen one."),
  replica_missing: concern("warning", "Replica missing", "Still serving, with fewer copies than there should be."),
  replica_lagging: concern("warning", "Replica lagging", "A copy is more than 1,000 log entries behind."),
  growing_without_consumer: concern("warning", "Growing, no consumer", "Messages arrive, and nothing takes them."),
  falling_behind: concern("warning", "Falling behind", "Messages arrive faster than the consumers take them."),
  dead_letters_dropped: concern("warning", "Dead letters dropped", "Within the last day, some had nowhere to go."),
  dead_letters_waiting: concern("warning", "Dead letters waiting", "Their target is missing, full or out of reach."),
  deduplication_full: concern(
    "warning",
    "Deduplication full",
    "It remembers all the ids it may, and refuses new ones.",
  ),
  unreplicated: concern(
    "warning",
    "Unreplicated",
    "Durable, but on one node only: losing its disk loses the messages.",
  ),
  zone_critical: concern("warning", "Depends on one zone", "Losing that zone would leave it without a majority."),
  dropped_messages: concern(
    "note",
    "Dropped messages",
    "A limit, a TTL or a rejection discarded some, with no dead letter.",
  ),
};

export function queueStatus({ concerns }) {
  const gravest = Object.keys(CONCERNS).find((name) => concerns.includes(name));
  return gravest ? status(CONCERNS[gravest].level, CONCERNS[gravest].label) : status("good", "Healthy");
}

export const stoppedWorkers = ({ running, workers = [] }) =>
  workers.filter((each) => running && !each.running && !each.retiring);

export function nodeStatus(node) {
  if (!node.running) return status("bad", "Down");
  if (node.has_majority === false) return status("bad", "No majority");
  if (node.mem_alarm) return status("bad", "Memory alarm");
  if (node.disk_free_alarm) return status("bad", "Disk alarm");
  if (stoppedWorkers(node).length) return status("warning", "Worker down");
  if (node.partitions?.length) return status("warning", `Cut off from ${node.partitions.join(", ")}`);
  return node.being_drained ? status("note", "Drained") : status("good", "Running");
}

let lastStates;

/**
 * Who is up is asked apart from the figures, which wait for every peer, and so a running node may lack them.
 * A change among the nodes changes the queues too, so it brings every other poll forward.
 */
export function watchNodes() {
  const { data: outlines, error } = watch("nodes?figures=false", FAST_MS);
  const described = watch("nodes").data;
  const states = outlines?.map((node) => [node.running, node.being_drained]).join();
  const hasChanged = states && lastStates && states !== lastStates;
  lastStates = states;
  if (hasChanged) hurry();
  const figuresOf = (node) => described?.find(({ name, running }) => name === node.name && running === node.running);
  return { data: outlines?.map((node) => ({ ...figuresOf(node), ...node })), error };
}
