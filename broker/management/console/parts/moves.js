// Redriving and moving messages.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment, plural, sentence } from "../lib/format.js";
import { hurry, ONCE, refresh, watch } from "../lib/live.js";
import { currentRoute, go, queuePath } from "../lib/route.js";
import { conditionsOnShow, deathFields, stateField } from "./conditions.js";
import { act, ask } from "./dialog.js";
import { input, row } from "./forms.js";
import { button, callout, inVhost } from "./widgets.js";

const LEVELS = { running: "note", done: "good", cancelled: "note", incomplete: "warning" };

/** They begin as the filter on show, so that the messages which go are those that were listed. */
function conditionFields(shown) {
  return [
    input("contains", "Only those containing", {
      hint: "Text in the body, the headers or the routing key.",
      value: shown.contains,
    }),
    row(
      deathFields(shown),
      stateField(shown),
      input("limit", "At most", { type: "number", min: 1, placeholder: "All" }),
    ),
  ];
}

/** `choose` turns the fields' values into the request's body. */
function askToBegin(queue, kind, { title, action, body, choose }) {
  const [target, messages] = [`${queuePath(queue)}/${kind}`, `${queuePath(queue)}/messages`];
  ask({
    title,
    action,
    body,
    impact: (values) => values.to !== "" && { target, body: choose(values), everyMs: ONCE },
    blame: (reason) => /^No queue|own queue/.test(reason) && "to",
    async submit(values) {
      await request("POST", target, choose(values));
      if (currentRoute().segments.at(3) !== "messages") go(messages);
      scrollTo(0, 0);
      hurry();
      return ["note", `The ${kind} has begun. Its outcome shows above the messages.`];
    },
  });
}

const chosen = ({ limit, ...conditions }) => ({ ...conditions, limit: limit ? Number(limit) : null });

export function askToRedrive(queue) {
  const shown = conditionsOnShow();
  askToBegin(queue, "redrive", {
    title: `Redrive from ${inVhost(queue)}`,
    action: "Redrive",
    body: () => [h("p", "Each dead letter goes back to the queue where it last died."), conditionFields(shown)],
    choose: chosen,
  });
}

export function askToRedriveOne(queue, { id }) {
  askToBegin(queue, "redrive", { title: `Redrive message ${id}?`, action: "Redrive", choose: () => ({ ids: [id] }) });
}

export function askToMove(queue) {
  const shown = conditionsOnShow();
  askToBegin(queue, "move", {
    title: `Move from ${inVhost(queue)}`,
    action: "Move",
    body: () => [input("to", "To queue", { required: true, hint: "In the same vhost." }), conditionFields(shown)],
    choose: chosen,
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
    move.state === "done" && !move.moved ? "warning" : LEVELS[move.state],
    h("strong", `${move.to ? `Move to ${move.to}` : "Redrive"} ${move.state}. `),
    `${plural(move.moved, "message")} moved and ${count(move.stayed)} stayed, of ${count(move.total)} in the queue. `,
    move.problem && `${sentence(move.problem)}. `,
    `Begun by ${move.user} at ${moment(move.began_at)}. `,
    move.state === "running" && button("Cancel", cancel),
  );
}
