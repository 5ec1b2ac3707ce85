// How much of its limits each vhost uses.

import { h } from "../lib/dom.js";
import { plural, visible } from "../lib/format.js";
import { may } from "../lib/session.js";
import { LIMITS } from "../parts/limits.js";
import {
  column,
  inChosenVhost,
  listCard,
  pagedTable,
  vhostFilter,
  watchPage,
  watchVhostNames,
} from "../parts/table.js";
import { heading, link, meter, quiet, status } from "../parts/widgets.js";

export function limitsPage() {
  const source = watchPage(inChosenVhost("vhost-usage"));
  // The queues are counted from the catalog, and all else by each node.
  const isPartial = ({ limit }) => limit !== "max-queues" && source.data.unreachable_nodes?.length > 0;
  function use(row) {
    const { shown } = LIMITS[row.limit];
    const used = !isPartial(row) ? shown(row.used) : row.used ? `≥ ${shown(row.used)}` : shown(null);
    return [`${used} of ${shown(row.value)}`, meter(row.reached ? 1 : row.used / row.value)];
  }
  function state(row) {
    if (!row.reached) return isPartial(row) ? status("note", "Unknown") : status("good", "Within it");
    return [status("warning", "Reached"), h("small.below", LIMITS[row.limit].consequence)];
  }
  const columns = [
    column(
      "Limit",
      ({ limit, refused }) => [
        LIMITS[limit].label,
        refused > 0 && h("small.below", `${plural(refused, "message")} refused`),
      ],
      "",
      "limit",
    ),
    column("Vhost", ({ vhost }) => visible(vhost), "folds", "vhost"),
    column("Used", use),
    column("State", state),
  ];
  const editing =
    may("administrator") && quiet("Set them under ", link("vhosts", "Vhosts"), " and ", link("users", "Users"), ".");
  return [
    heading("Limits", { actions: editing }),
    listCard(
      vhostFilter(watchVhostNames()),
      pagedTable(source, columns, {
        key: ({ vhost, limit }) => `${limit} ${vhost}`,
        none: "No vhost has a limit.",
        missing: "What is used there is not counted.",
      }),
    ),
  ];
}
