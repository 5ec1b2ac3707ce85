// Exporting and importing definitions. The files pass through unparsed, so nothing in them is rounded.

import { path, request, requestText } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { literal } from "../lib/format.js";
import { redraw } from "../lib/live.js";
import { act, confirmDestruction, input, select, valuesOf } from "../parts/forms.js";
import { watchVhostNames } from "../parts/table.js";
import { callout, card, heading } from "../parts/widgets.js";

const DOWNLOAD_MS = 60_000; // How long the browser has to begin saving the file.

let report = null; // Of the latest import.
addEventListener("hashchange", () => (report = null));

const target = (vhost) => (vhost ? path`definitions/${vhost}` : "definitions");

export function definitionsPage() {
  const scopes = [["", "The whole cluster"], ...(watchVhostNames() ?? []).map((name) => [name, `Vhost ${name}`])];
  const exporting = h(
    "form.fields",
    { onsubmit: download },
    h(
      "p",
      "Users, vhosts, permissions, policies, exchanges, queues and bindings, without messages. ",
      "The whole cluster's file holds password hashes.",
    ),
    select("vhost", "Export from", scopes),
    h("div.actions", h("button", "Export")),
  );
  const importing = h(
    "form.fields",
    { onsubmit: askToImport },
    h(
      "p",
      "A file from Leveret or RabbitMQ. It overwrites users, permissions and policies, ",
      "and leaves existing queues and exchanges as they are. An invalid file changes nothing.",
    ),
    input("file", "File", { type: "file", accept: ".json,application/json", required: true }),
    select("vhost", "Import into", scopes),
    h("div.actions", h("button", "Import")),
    report,
  );
  return [heading("Definitions"), h("div.columns", card("Export", exporting), card("Import", importing))];
}

function download(event) {
  event.preventDefault();
  const { vhost } = valuesOf(event.target);
  act(async () => {
    const href = URL.createObjectURL(new Blob([await requestText("GET", target(vhost))], { type: "application/json" }));
    Object.assign(document.createElement("a"), { href, download: "leveret-definitions.json" }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
    return "The definitions are exported.";
  });
}

function askToImport(event) {
  event.preventDefault();
  const { vhost, file } = valuesOf(event.target);
  const consequence =
    `It overwrites what has the same name in ${vhost ? `vhost ${vhost}` : "the whole cluster"}. ` +
    "Its policies take effect at once: a length limit or a TTL may destroy messages that are waiting.";
  report = null;
  redraw();
  confirmDestruction(`Import ${file.name}?`, consequence, "Import", async () => {
    const remarks = (await request("POST", target(vhost), file))?.not_applied;
    const items = remarks?.map((remark) => h("li", literal(remark)));
    report = items
      ? callout("warning", `${file.name} is imported, except for:`, h("ul", items))
      : callout("good", `${file.name} is imported.`);
    return "The import has finished.";
  });
}
