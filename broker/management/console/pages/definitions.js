// Exporting and importing definitions. The files pass through unparsed, so nothing in them is rounded.

import { path, request, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { literal } from "../lib/format.js";
import { ONCE, redraw } from "../lib/live.js";
import { session } from "../lib/session.js";
import { act, ask } from "../parts/dialog.js";
import { input, select, valuesOf } from "../parts/forms.js";
import { watchVhostNames } from "../parts/table.js";
import { callout, card, heading } from "../parts/widgets.js";

const DOWNLOAD_MS = 60_000; // How long the browser has to begin saving the file.
const REPORTED = {
  passwords_replaced: "Passwords replaced:",
  tags_changed: "Tags changed:",
  users_added: "Users added:",
  not_applied: "Not applied:",
};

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
    const { text } = await send("GET", target(vhost));
    const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    Object.assign(document.createElement("a"), { href, download: "leveret-definitions.json" }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
    return "The definitions are exported.";
  });
}

/** A browser refuses to read a file that was saved again after it was chosen. */
async function askToImport(event) {
  event.preventDefault();
  const form = event.target;
  const { vhost, file } = valuesOf(form);
  const bytes = await file.arrayBuffer().catch(() => null);
  report = !bytes && callout("warning", `${file.name} has changed or gone since it was chosen. Choose it again.`);
  redraw();
  if (bytes) confirmImport(file.name, new Blob([bytes]), vhost);
  else form.elements.file.value = "";
}

function confirmImport(name, contents, vhost) {
  const importer = session.user.name;
  ask({
    title: `Import ${name} into ${vhost ? `vhost ${vhost}` : "the whole cluster"}?`,
    action: "Import",
    impact: () => ({ target: target(vhost), body: contents, everyMs: ONCE }),
    async submit() {
      const answer = await request("POST", target(vhost), contents);
      const part = ([field, title]) =>
        answer?.[field].length > 0 && [
          h("p", title),
          h(
            "ul",
            answer[field].map((item) => h("li", literal(item))),
          ),
        ];
      report = callout(answer ? "warning" : "good", `${name} is imported.`, Object.entries(REPORTED).map(part));
      return answer?.passwords_replaced.includes(importer)
        ? ["warning", `${name} is imported, and has replaced your password. Log in again to read the report.`]
        : "The import has finished.";
    },
  });
}
