// Events of the audit trail, for the whole cluster or for one queue.

import { withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment, visible } from "../lib/format.js";
import { NORMAL_MS, watch } from "../lib/live.js";
import { currentRoute, hrefWith } from "../lib/route.js";
import { column, table } from "./table.js";
import { chip, loaded, pairs, queueLink, quiet, shortName } from "./widgets.js";

const PAGE_EVENTS = 50;

function subject(event) {
  const { kind, name, vhost } = event;
  const named = name && (kind.startsWith("queue.") ? queueLink(event) : visible(name));
  const place = vhost && !kind.startsWith("vhost.") && quiet(` in vhost ${visible(vhost)}`);
  return (named || place) && h("span", named, place);
}

function actor({ user, protocol, connection, client, node }) {
  const origin = [protocol, connection && shortName(connection)].filter(Boolean).join(" from ");
  return h("span", { title: client }, user ?? (!origin && quiet(`Node ${node}`)), origin && h("small.below", origin));
}

const columns = (withSubject) => [
  column("Time", ({ time }) => moment(time), "whole"),
  column("Event", ({ kind, repeats }) => [kind, repeats > 0 && chip(`${count(repeats + 1)} times`)]),
  withSubject && column("Subject", subject, "folds long"),
  column("By", actor, "folds whole"),
  column("Details", ({ details }) => pairs(details), "folds inline"),
];

function coverage({ complete_since, routine_since }) {
  const routine = routine_since > complete_since && ` Routine events, since ${moment(routine_since)}.`;
  return [complete_since > 0 && `Complete since ${moment(complete_since)}.`, routine];
}

/** The newest first. The address says how far back the page is. */
export function auditTrail(target, conditions, { withSubject }) {
  const before = currentRoute().query.page;
  const source = watch(withQuery(target, { ...conditions, before, count: PAGE_EVENTS }), NORMAL_MS, { slot: "audit" });
  const step = (label, page) => h("a.button", { href: hrefWith({ page }) }, label);
  return loaded(source, (events) => [
    table(columns(withSubject), events.items, { key: ({ id }) => id, none: "No event matches." }),
    h(
      "footer.pager",
      h("span", coverage(events)),
      before && step("Newest", null),
      events.next && step("Older", events.next),
    ),
  ]);
}
