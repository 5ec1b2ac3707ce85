// The publishers and readers of the stream protocol.

import { h } from "../lib/dom.js";
import { count, words } from "../lib/format.js";
import { countColumn } from "./cells.js";
import { clientName } from "./consumers.js";
import { column } from "./table.js";
import { chip, connectionLink, queueLink, quiet } from "./widgets.js";

export const streamClientKey = (each) => `${each.connection_details.name} ${each.publisher_id ?? each.subscription_id}`;

const STREAM = column("Stream", ({ queue }) => queueLink(queue), "", "queue.name");
const CLIENT = column(
  "Client",
  ({ connection_details: details }) => h("span", connectionLink(details), clientName(details)),
  "folds",
);
const named = (name) => (name ? h("code", name) : quiet("unnamed"));

export const publisherColumns = ({ withStream }) => [
  withStream && STREAM,
  column("Publisher", ({ reference }) => named(reference), "", "reference"),
  CLIENT,
  countColumn("Published", "published", "number"),
  countColumn("Confirmed", "confirmed"),
  countColumn("Refused", "errored", "number"),
];

export const READER_COLUMNS = [
  STREAM,
  column("Reader", ({ properties, activity_status: state }) => [
    named(properties.name),
    state !== "up" && chip(words(state)),
  ]),
  CLIENT,
  countColumn("Read", "consumed"),
  column("Offset", ({ offset }) => count(offset), "number wide"),
  countColumn("Behind", "offset_lag", "number"),
];
