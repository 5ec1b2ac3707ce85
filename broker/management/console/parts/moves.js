// Redriving and moving messages.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment, plural } from "../lib/format.js";
import { hurry, refresh, watch } from "../lib/live.js";
import { go, queuePath } from "../lib/route.js";
import { REASONS } from "./browser.js";
import { act, ask, input, row, select } from "./forms.js";
import { button, callout } from "./widgets.js";

const LEVELS = { running: "note", done: "good", cancelled: "note", incomplete: "warning" };

const conditions = () => [
  input("contains", "Only those containing", { hint: "Text in the body, the headers or the routing key." }),
  row(
    select("reason", "Only those last", [["", "Any reason"], ...Object.entries(REASONS)]),
    input("limit", "At most", { type: "number", min: 1, placeholder: "All" }),
  ),
];

async function begin(queue, kind, { limit, ...choice }) {
  await request("POST", `${queuePath(queue)}/${kind}`, { ...choice, limit: limit ? Number(limit) : null });
  go(`${queuePath(queue)}/messages`);
  hurry();
  return `The ${kind} has begun.`;
}

/** All that match, unless given one `message`. */
export function askToRedrive(queue, message) {
  ask({
    title: message ? `Redrive message ${message.id}?` : `Redrive from ${queue.name}`,
    action: "Redrive",
    body: () => [h("p", "Each dead letter goes back to the queue where it last died."), !message && conditions()],
    submit: (values) => begin(queue, "redrive", message ? { ids: [message.id] } : values),
  });
}

export function askToMove(queue) {
  ask({
    title: `Move from ${queue.name}`,
    action: "Move",
    body: () => [input("to", "To queue", { required: true, hint: "In the same vhost." }), conditions()],
    submit: (values) => begin(queue, "move", values),
  });
}

const lastSeen = new WeakMap();

export function moveProgress(queue) {
  const target = `${queuePath(queue)}/move`;
  const source = watch(target);
  const move = source.data;
  if (!move) return null;
  const [before, now] = [lastSeen.get(source), `${move.id} ${move.state}`];
  lastSeen.set(source, now);
  if (move.ended_at && before !== now) refresh(); // The messages on show have gone.
  if (move.state === "none") return null;
  const cancel = () => act(() => request("DELETE", target).then(() => `The ${move.kind} is cancelled.`));
  return callout(
    LEVELS[move.state],
    h("strong", `${move.to ? `Move to ${move.to}` : "Redrive"} ${move.state}. `),
    `${plural(move.moved, "message")} moved and ${count(move.stayed)} stayed, of ${count(move.total)}. `,
    move.problem && `${move.problem}. `,
    `Begun by ${move.user} at ${moment(move.began_at)}. `,
    move.state === "running" && button("Cancel", cancel),
  );
}
