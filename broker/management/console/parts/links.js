// The states of shovels, federation links and migrations, in words.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { meter, status } from "./widgets.js";

const STATES = {
  starting: ["note", "Starting"],
  running: ["good", "Running"],
  stopping: ["note", "Stopping"],
  paused: ["note", "Paused"],
  finished: ["good", "Finished"],
  terminated: ["bad", "Failing"],
  error: ["bad", "Failing"],
};

// Federation has other names for the same fields.
const stateOf = (link) => link.state ?? link.status;
const reasonOf = (link) => link.reason ?? link.error;

export const isPaused = (link) => ["paused", "stopping", "finished"].includes(stateOf(link));
export const isTroubled = (link) => !isPaused(link) && Boolean(reasonOf(link) || link.problems || !link.node);

export function linkStatus(link) {
  if (stateOf(link) === "starting" && !link.node) return status("warning", "No node reports it");
  const isHeldUp = stateOf(link) === "running" && isTroubled(link);
  return isHeldUp ? status("warning", "Held up") : status(...STATES[stateOf(link)]);
}

export const linkState = (link) => [
  linkStatus(link),
  isTroubled(link) && reasonOf(link) && h("small.below", reasonOf(link)),
];

/** Only the node that runs a migration has its counts. */
export const countsOf = (migration) => (migration.node ? migration : {});

export function migrationProgress(migration) {
  const { queues_done } = countsOf(migration);
  return h(
    "span",
    `${count(queues_done)} of ${count(migration.queues_total)}`,
    meter(queues_done / migration.queues_total),
  );
}
