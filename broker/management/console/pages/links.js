// Shovels, federation and migrations: whatever carries messages to or from another broker.

import { path, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, visible } from "../lib/format.js";
import { hurry, watch } from "../lib/live.js";
import { currentRoute } from "../lib/route.js";
import { may } from "../lib/session.js";
import { countColumn } from "../parts/cells.js";
import { act, ask } from "../parts/dialog.js";
import { findIn } from "../parts/edits.js";
import { fieldError, input, row, vhostSelect } from "../parts/forms.js";
import { countsOf, isPaused, linkState, linkStatus, migrationProgress } from "../parts/links.js";
import {
  column,
  inChosenVhost,
  listCard,
  pagedTable,
  pageOf,
  search,
  vhostFilter,
  watchPage,
  watchVhostNames,
} from "../parts/table.js";
import {
  button,
  callout,
  exchangeLink,
  exchangeName,
  figures,
  heading,
  inVhost,
  link,
  loaded,
  queueLink,
  quiet,
  status,
  tabs,
} from "../parts/widgets.js";

const TABS = [
  ["links", "Shovels"],
  ["links/federation", "Federation"],
  ["links/migrations", "Migrations"],
];
const VHOST = column("Vhost", ({ vhost }) => quiet(vhost), "folds", "vhost");
const NODE = column("Node", ({ node }) => quiet(node), "wide");

export function linksPage(tab, vhost) {
  if (tab === "migrations" && vhost) return migrationPage(vhost);
  const vhosts = watchVhostNames();
  const list = tab === "federation" ? federation : tab === "migrations" ? migrations : shovels;
  const create =
    list === shovels && vhosts && may("policymaker") && button("New shovel", () => askForShovel(vhosts), "primary");
  return [heading("Links", { actions: create }), tabs(TABS, currentRoute().place), list(vhosts)];
}

function startOrPause(label, target, isStarting, subject) {
  return button(label, () =>
    act(async () => {
      await request(isStarting ? "PUT" : "DELETE", `${target}/started`);
      hurry();
      return `${subject} is ${isStarting ? "starting" : "pausing"}.`;
    }),
  );
}

// Shovels

const shovelPath = ({ vhost, name }) => path`shovels/vhost/${vhost}/${name}`;

function end(shovel, side) {
  const [queue, exchange, key, uri] = ["queue", "exchange", "exchange_key", "uri"].map(
    (name) => shovel[`${side}_${name}`],
  );
  const place = queue ? visible(queue) : exchange !== undefined && `Exchange ${exchangeName(exchange)}`;
  return h("span", place, key && [" ", h("code", key)], h("small.below", uri));
}

function shovels(vhosts) {
  const buttons = (shovel) => [
    startOrPause(isPaused(shovel) ? "Start" : "Pause", shovelPath(shovel), isPaused(shovel), shovel.name),
    button("Delete", () => askToDelete(shovel), "risky"),
  ];
  const columns = [
    column("Name", ({ name }) => visible(name), "", "name"),
    VHOST,
    column("State", linkState, "", "state"),
    column("From", (shovel) => end(shovel, "src"), "folds"),
    column("To", (shovel) => end(shovel, "dest"), "folds"),
    NODE,
    countColumn("Forwarded", "forwarded"),
    countColumn("On the way", "pending"),
    may("policymaker") && column("Actions", buttons, "buttons"),
  ];
  const none = "None yet. A shovel moves messages from a queue to another, here or on another broker.";
  return listCard(
    [search("Search shovels"), vhostFilter(vhosts)],
    pagedTable(watchPage(inChosenVhost("shovels")), columns, { none }),
  );
}

function askForShovel(vhosts) {
  const broker = (side, label) =>
    input(`${side}-uri`, label, { placeholder: "This vhost", hint: "amqp://user:password@host/vhost" });
  ask({
    title: "New shovel",
    action: "Create",
    body: () => [
      h("p", "It starts at once, and takes each message from its source once the destination has confirmed it."),
      row(input("name", "Name", { required: true }), vhostSelect(vhosts)),
      row(input("src-queue", "From queue", { required: true }), broker("src", "From broker")),
      row(input("dest-queue", "To queue", { required: true }), broker("dest", "To broker")),
    ],
    blame: (reason) => /same queue/.test(reason) && "dest-queue",
    async submit({ name, vhost, ...value }) {
      if (await findIn(path`shovels/${vhost}`, { name }))
        throw fieldError("name", "There is one of that name already.");
      for (const field of ["src-uri", "dest-uri"]) value[field] ||= path`amqp:///${vhost}`;
      await request("PUT", path`parameters/shovel/${vhost}/${name}`, { value });
      hurry();
      return `${name} is created.`;
    },
  });
}

function askToDelete(shovel) {
  ask({
    title: `Delete shovel ${inVhost(shovel)}?`,
    action: "Delete",
    isDestructive: true,
    body: () =>
      shovel.src_exchange
        ? callout(
            "bad",
            "Destroys all that it has collected from the exchange and not yet forwarded. ",
            `Only the source can count that, in the queue whose name begins “shovel:” and ends “${shovel.name}”.`,
          )
        : h("p", "What it has not forwarded stays in its source queue."),
    submit: () => request("DELETE", shovelPath(shovel)).then(() => `${shovel.name} is deleted.`),
  });
}

// Federation

function federation(vhosts) {
  const federated = ({ vhost, type, exchange, queue }) =>
    type === "queue" ? queueLink({ vhost, name: queue }) : ["Exchange ", exchangeLink({ vhost, name: exchange })];
  const toggle = (each) =>
    startOrPause(
      `${isPaused(each) ? "Start" : "Pause"} upstream`,
      path`federation-upstreams/${each.vhost}/${each.upstream}`,
      isPaused(each),
      `Every link of ${each.upstream}`,
    );
  const columns = [
    column("Into", federated),
    VHOST,
    column("State", linkState, "", "status"),
    column("Upstream", ({ upstream, uri }) => h("span", visible(upstream), h("small.below", uri)), "folds", "upstream"),
    NODE,
    countColumn("Forwarded", "forwarded"),
    may("policymaker") && column("Actions", toggle, "buttons"),
  ];
  return listCard(
    vhostFilter(vhosts),
    pagedTable(watchPage(inChosenVhost("federation-links")), columns, {
      key: ({ id }) => id,
      none: "Nothing is federated. That takes an upstream, and a policy that names it.",
    }),
  );
}

// Migrations

const otherBroker = ({ direction, uri }) => `${direction === "from" ? "From" : "To"} ${uri}`;

function migrations() {
  const columns = [
    column("Vhost", ({ vhost }) => link(path`links/migrations/${vhost}`, visible(vhost))),
    column("State", linkState),
    column("Other broker", otherBroker, "folds"),
    column("Queues done", migrationProgress),
    column("Moved", (migration) => count(countsOf(migration).moved), "number wide"),
  ];
  const none = ["None is under way. ", h("code", "leveret migrate"), " starts one."];
  return h("section.card", pagedTable(watchPage("migrations"), columns, { none }));
}

function migratedState({ left, problem }) {
  if (problem) return status("warning", problem);
  return left === 0 ? status("good", "Done") : status("note", left === null ? "Not yet seen" : "Moving");
}

function migrationPage(vhost) {
  const target = path`migrations/${vhost}`;
  const source = watch(target);
  const columns = [
    column("Queue", ({ name }) => queueLink({ vhost, name })),
    column("State", migratedState),
    column("Moved", ({ moved }) => count(moved), "number wide"),
    column("Left", ({ left }) => count(left), "number"),
  ];
  const urgency = ({ problem, left }) => (problem ? Number.MAX_VALUE : (left ?? 0.5));
  const mayStop = source.data && !isPaused(source.data) && may("administrator");
  return [
    heading(`Migration of ${vhost}`, {
      above: [link("links/migrations", "Migrations"), source.data && ` · ${otherBroker(source.data)}`],
      beside: source.data && linkStatus(source.data),
      actions: mayStop && button("Stop", () => askToStop(target), "risky"),
    }),
    loaded(source, (migration) => [
      migration.reason && callout("warning", migration.reason),
      !migration.node && callout("note", "No node that answered is running it, so its counts are not known."),
      figures({
        "Queues done": migrationProgress(migration),
        [`Moved${migration.node ? ` by ${migration.node}` : ""}`]: count(countsOf(migration).moved),
        "Waiting at the start": count(migration.expected),
        Problems: count(countsOf(migration).problems),
      }),
      listCard(
        search("Search queues"),
        pagedTable(pageOf(migration.queues.toSorted((one, other) => urgency(other) - urgency(one))), columns, {
          none: "No queue has reported.",
        }),
      ),
    ]),
  ];
}

function askToStop(target) {
  ask({
    title: "Stop this migration?",
    action: "Stop",
    body: () =>
      h(
        "p",
        "Nothing is lost: what has not moved stays at its source. ",
        h("code", "leveret migrate"),
        " goes on from there.",
      ),
    async submit() {
      await request("DELETE", `${target}/started`);
      hurry();
      return "The migration is stopping.";
    },
  });
}
