// Choosing among a queue's messages, to browse them or to move them.

import { words } from "../lib/format.js";
import { currentRoute } from "../lib/route.js";
import { input, select } from "./forms.js";

const STATES = ["ready", "unacked", "retrying", "delayed", "dead_lettering", "moving"];

export const REASONS = {
  rejected: "Rejected",
  expired: "Expired",
  maxlen: "Pushed out by a limit",
  delivery_limit: "Past the delivery limit",
};

export function conditionsOnShow() {
  const { contains = "", state = "", reason = "", died_in = "" } = currentRoute().query;
  return { contains, state, reason, died_in };
}

export const stateField = ({ state }) =>
  select("state", "State", [["", "Any"], ...STATES.map((name) => [name, words(name)])], { value: state });

export const deathFields = ({ died_in, reason }) => [
  input("died_in", "Last died in", { value: died_in, placeholder: "Any queue" }),
  select("reason", "Last death", [["", "Any"], ...Object.entries(REASONS)], { value: reason }),
];
