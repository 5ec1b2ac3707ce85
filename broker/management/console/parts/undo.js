// Purging and deleting queues, and taking that back.

import { path, request, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, list, moment, plural } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { go, queuePath } from "../lib/route.js";
import { act, ask, askToDestroy } from "./dialog.js";
import { checkbox, input } from "./forms.js";
import { column, table } from "./table.js";
import { button, callout, card, inVhost, loaded } from "./widgets.js";

const deletedPath = ({ vhost, name }) => path`deleted-queues/${vhost}/${name}`;
const deletedLike = ({ vhost, name }) => withQuery(path`deleted-queues/${vhost}`, { name });
const purgesPath = (queue) => `${queuePath(queue)}/purges`;
const messagesOf = ({ messages }) => (messages === null ? "messages, never counted" : plural(messages, "message"));

/** Gives what the DELETE of `target` added to the list at `kept`, so that an Undo never brings back something older. */
async function destroy(target, kept, isOfQueue = () => true) {
  const look = async () => kept && (await request("GET", kept).catch(() => null));
  const before = await look();
  await request("DELETE", target);
  const after = before && (await look());
  return after && after.find((each) => isOfQueue(each) && !before.some(({ id }) => id === each.id));
}

export function askToPurge(queue) {
  const target = `${queuePath(queue)}/contents`;
  askToDestroy(`Purge ${inVhost(queue)}?`, "Purge", target, async () => {
    const purge = await destroy(target, queue.durable && !queue.figures_missing && purgesPath(queue));
    return ["good", `${queue.name} is purged.`, purge && (() => unpurge(queue, purge))];
  });
}

export function askToDelete(queue) {
  askToDestroy(`Delete ${inVhost(queue)}?`, "Delete", queuePath(queue), async () => {
    const deleted = await destroy(queuePath(queue), deletedLike(queue), ({ name }) => name === queue.name);
    go("queues");
    return ["good", `${queue.name} is deleted.`, deleted && (() => undeleteAtOnce(deleted))];
  });
}

// Deleted queues

async function undelete(deleted, choices) {
  const queue = await request("POST", `${deletedPath(deleted)}/undelete`, { id: deleted.id, ...choices });
  go(queuePath(queue));
  const report = `${queue.name} is back, with its ${messagesOf(queue)}.`;
  const gone = new Set(queue.bindings_left_out.map(({ source }) => source));
  return gone.size ? ["warning", `${report} Its bindings from ${list(gone)} could not be restored.`] : report;
}

/** Clients often declare the name again at once, and then there is a choice to make. */
const undeleteAtOnce = (deleted) => act(() => undelete(deleted).catch((error) => askToUndelete(deleted, error)));

export function askToUndelete(deleted, refusal) {
  ask({
    title: `Undelete ${inVhost(deleted)}?`,
    action: "Undelete",
    body: () => [
      refusal && callout("warning", refusal.message),
      h("p", `It comes back as it was at ${moment(deleted.deleted_at)}, with its ${messagesOf(deleted)}.`),
      input("name", "Under the name", {
        required: true,
        value: deleted.name,
        hint: "If clients have declared this one again, give another, and then move the messages across.",
      }),
      deleted.bindings > 0 &&
        checkbox("bindings", `With its ${plural(deleted.bindings, "binding")}`, { checked: true }),
    ],
    blame: (reason) => /exists|reserved/.test(reason) && "name",
    submit: ({ name, bindings }) => undelete(deleted, { name, bindings: Boolean(bindings) }),
  });
}

function askToGiveUp(title, loss, target, report) {
  ask({
    title,
    action: "Discard",
    isDestructive: true,
    body: () => callout("bad", `${loss} That cannot be undone.`),
    submit: () => request("DELETE", target).then(() => report),
  });
}

export const askToDiscard = (deleted) =>
  askToGiveUp(
    `Discard ${inVhost(deleted)}?`,
    `Destroys it with its ${messagesOf(deleted)}.`,
    withQuery(deletedPath(deleted), { id: deleted.id }),
    `${deleted.name} is discarded.`,
  );

/** For the page of a queue that does not exist. */
export function undeleteOffer(queue) {
  const deleted = watch(deletedLike(queue)).data?.find(({ name }) => name === queue.name);
  if (!deleted) return null;
  return callout(
    "note",
    `It was deleted at ${moment(deleted.deleted_at)}, and is kept with its ${messagesOf(deleted)} `,
    `until ${moment(deleted.kept_until)}. `,
    button("Undelete", () => askToUndelete(deleted)),
  );
}

// Purges

const unpurge = (queue, { id }) =>
  act(async () => {
    const purge = await request("POST", `${queuePath(queue)}/unpurge`, { id });
    return `${queue.name} has its ${messagesOf(purge)} back.`;
  });

export function purgesCard(queue) {
  const title = "Purges that can be undone";
  if (queue.figures_missing) return card(title, callout("note", "They can be listed once it has a leader again."));
  const source = watch(purgesPath(queue));
  const columns = [
    column("Purged", ({ purged_at }) => moment(purged_at)),
    column("Messages", ({ messages }) => count(messages), "number"),
    column("Size", ({ message_bytes }) => bytes(message_bytes), "number wide"),
    column("Kept until", ({ kept_until }) => moment(kept_until), "folds"),
    column("Actions", (purge) => button("Undo", () => unpurge(queue, purge)), "buttons"),
  ];
  const discard = () =>
    askToGiveUp(
      `Discard the purges of ${inVhost(queue)}?`,
      `Destroys ${messagesOf({ messages: source.data.reduce((sum, { messages }) => sum + messages, 0) })}.`,
      purgesPath(queue),
      "The purged messages are discarded.",
    );
  return card(
    title,
    loaded(source, (purges) => table(columns, purges, { key: ({ id }) => id, none: "None is kept." })),
    source.data?.length > 0 && button("Discard all", discard, "risky"),
  );
}
