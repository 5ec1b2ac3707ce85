// Deleted queues that are still kept.

import { bytes, count, moment, visible } from "../lib/format.js";
import {
  column,
  inChosenVhost,
  listCard,
  pagedTable,
  search,
  vhostFilter,
  watchPage,
  watchVhostNames,
} from "../parts/table.js";
import { askToDiscard, askToUndelete } from "../parts/undo.js";
import { button, heading, quiet } from "../parts/widgets.js";

const buttons = (deleted) => [
  button("Undelete", () => askToUndelete(deleted)),
  button("Discard", () => askToDiscard(deleted), "risky"),
];

const COLUMNS = [
  column("Name", ({ name }) => visible(name), "", "name"),
  column("Vhost", ({ vhost }) => quiet(vhost), "folds", "vhost"),
  column("Type", ({ type }) => quiet(type), "wide"),
  column("Messages", ({ messages }) => count(messages), "number", "messages"),
  column("Size", ({ message_bytes }) => bytes(message_bytes), "number wide", "message_bytes"),
  column("Deleted", ({ deleted_at }) => moment(deleted_at), "folds", "deleted_at"),
  column("Kept until", ({ kept_until }) => moment(kept_until), "folds", "kept_until"),
  column("Actions", buttons, "buttons"),
];

export const deletedPage = () => [
  heading("Deleted queues"),
  listCard(
    [search("Search deleted queues"), vhostFilter(watchVhostNames())],
    pagedTable(watchPage(inChosenVhost("deleted-queues")), COLUMNS, {
      key: ({ id }) => id,
      none: "None is kept. A durable queue that is deleted stays here for a day, unless a policy says otherwise.",
    }),
  ),
];
