// Consumers, as the pages of a queue, of a channel and of all of them list them.

import { h } from "../lib/dom.js";
import { count, words } from "../lib/format.js";
import { column } from "./table.js";
import { channelLink, chip, queueLink, quiet } from "./widgets.js";

export const consumerKey = (consumer) => `${consumer.channel_details.name} ${consumer.consumer_tag}`;

export const clientName = ({ user_provided_name: name }) => typeof name === "string" && chip(name);

function remarks({ activity_status, ack_required, exclusive, offset, offset_lag }) {
  return [
    activity_status !== "up" && chip(words(activity_status)),
    !ack_required && chip("no ack"),
    exclusive && chip("exclusive"),
    offset != null && chip(`offset ${offset}, ${count(offset_lag)} behind`),
  ];
}

export const consumerColumns = ({ withQueue, isSortable }) => [
  withQueue && column("Queue", ({ queue }) => queueLink(queue), "", isSortable && "queue.name"),
  column("Consumer", (consumer) => [h("code", consumer.consumer_tag), remarks(consumer)]),
  column("Channel", ({ channel_details }) => [channelLink(channel_details), clientName(channel_details)], "wide"),
  column("User", ({ channel_details }) => channel_details.user, "wide"),
  column(
    "Prefetch",
    ({ prefetch_count }) => (prefetch_count ? count(prefetch_count) : quiet("no limit")),
    "number wide",
  ),
  column(
    "Unacked",
    (consumer) => count(consumer.messages_unacknowledged),
    "number",
    isSortable && "messages_unacknowledged",
  ),
];
