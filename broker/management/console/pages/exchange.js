// One exchange: its bindings as a diagram and as a table, and where a routing key would go.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, list, literal, plural, rate, rateOf } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { NORMAL_MS, watch } from "../lib/live.js";
import { currentRoute, exchangePath, go, setQuery } from "../lib/route.js";
import { askToBind, BINDING_COLUMNS, bindingKey, destinationLink, sourceLink, TO } from "../parts/bindings.js";
import { messageBrowser } from "../parts/browser.js";
import { askToDestroy } from "../parts/dialog.js";
import { input, jsonObject, valuesOf } from "../parts/forms.js";
import { askToPublish } from "../parts/publish.js";
import { pagedTable, silence, watchPage } from "../parts/table.js";
import {
  button,
  callout,
  card,
  chip,
  exchangeLink,
  exchangeName,
  figures,
  heading,
  icon,
  inVhost,
  link,
  loaded,
  pairs,
  queueLink,
} from "../parts/widgets.js";
import { DELAYED, exchangeFlags, UNCOUNTED } from "./exchanges.js";

const SOURCES_MAX = 50;

export function exchangePage(vhost, name = "") {
  const target = exchangePath({ vhost, name });
  const source = watch(target);
  const exchange = source.data;
  return [
    heading(exchangeName(exchange?.name ?? name), {
      above: [link("exchanges", "Exchanges"), " in vhost ", vhost],
      beside: exchange && h("span", chip(exchange.type), exchangeFlags(exchange), pairs(exchange.arguments)),
      actions: exchange && actions(exchange),
    }),
    loaded(source, () => {
      const outbound = watchPage(`${target}/bindings/source`);
      const inbound = watch(`${target}/bindings/destination?page=1&page_size=${SOURCES_MAX}`);
      const trial = watchTrial(target);
      const picture = loaded(outbound, (to) => loaded(inbound, (from) => diagram(exchange, from, to, trial?.data)));
      const dropped = exchange.messages_delayed === null ? null : exchange.messages_dropped;
      return [
        silence(exchange, UNCOUNTED),
        exchange.problem && callout("warning", `Some messages could not be passed on when due: ${exchange.problem}.`),
        figures({
          In: rate(rateOf(exchange, "publish_in")),
          Out: rate(rateOf(exchange, "publish_out")),
          Bindings: count(outbound.data?.total_count),
          Delayed: exchange.type === DELAYED ? count(exchange.messages_delayed) : null,
          Dropped: exchange.type === DELAYED ? count(dropped) : null,
        }),
        card("Where would this routing key go?", [
          trialForm(),
          trial && loaded(trial, (found) => outcome(vhost, found)),
          picture,
        ]),
        card(
          "Bindings",
          pagedTable(outbound, [TO, ...BINDING_COLUMNS], { key: bindingKey, none: "Nothing is bound to it." }),
        ),
        exchange.type === DELAYED && [h("h2", "Delayed messages"), messageBrowser({ target, vhost })],
      ];
    }),
  ];
}

function actions(exchange) {
  const { vhost, name, internal } = exchange;
  return [
    !internal && button("Publish", () => askToPublish({ vhost, exchange: name })),
    name && button("Add binding", () => askToBind({ vhost, source: name })),
    name && !name.startsWith("amq.") && button("Delete", () => askToDelete(exchange), "risky"),
  ];
}

function trialForm() {
  const { key, headers } = currentRoute().query;
  function onsubmit(event) {
    event.preventDefault();
    setQuery({ ...valuesOf(event.target), trial: 1 });
  }
  return h(
    "form.toolbar",
    { onsubmit },
    input("key", "Key to try", { value: key, placeholder: "Nothing is published" }),
    input("headers", "With headers", { value: headers, placeholder: "A JSON object" }),
    h("button", "Trace"),
  );
}

function watchTrial(target) {
  const { trial, key = "", headers } = currentRoute().query;
  if (!trial) return null;
  try {
    const body = { routing_key: key, properties: { headers: jsonObject(headers, "headers") } };
    return watch(`${target}/route`, NORMAL_MS, { slot: writeJson([target, body]), body });
  } catch (error) {
    return { error };
  }
}

function outcome(vhost, { queues, delayed_by }) {
  if (!queues.length) {
    const fate = delayed_by.length ? ` It would wait in ${list(delayed_by)}, and then be dropped.` : "";
    return callout("warning", "It would reach no queue.", fate);
  }
  const delay = delayed_by.length > 0 && `, after a delay in ${list(delayed_by)}`;
  const links = h(
    "p.subjects",
    queues.map((name) => queueLink({ vhost, name })),
  );
  return callout("good", `It would reach ${plural(queues.length, "queue")}`, delay, ".", links);
}

function condition({ routing_key, arguments: table }, routesByHeaders) {
  const parts = [!routesByHeaders && routing_key, Object.keys(table).length > 0 && literal(table)];
  return parts.filter(Boolean).join(" ") || (routesByHeaders ? "any headers" : "no key");
}

const identity = ({ destination_type, destination, routing_key, arguments: table }) =>
  writeJson([destination_type, destination, routing_key, table]);

/** One box for each neighbour, with the conditions of all the bindings to it. */
function neighbours(page, end, linkOf, { matched = [], routesByHeaders = false } = {}) {
  const groups = Map.groupBy(page.items, (binding) => `${binding.destination_type} ${binding[end]}`);
  const matches = new Set(matched.map(identity));
  const boxes = [...groups.values()].map((bindings) => {
    const taken = bindings.filter((binding) => matches.has(identity(binding)));
    return {
      kind: end === "source" ? "exchange" : bindings[0].destination_type,
      label: linkOf(bindings[0]),
      keys: (taken.length ? taken : bindings).map((binding) => condition(binding, routesByHeaders)).join(", "),
      isReached: taken.length > 0,
    };
  });
  const more = page.total_count - page.item_count;
  return more ? [...boxes, { kind: "others", label: plural(more, "other binding") }] : boxes;
}

function alternateBox({ vhost, alternate_exchange: name, alternate_exchange_exists }, trial) {
  if (!alternate_exchange_exists) {
    return {
      kind: "others",
      label: `No exchange ${exchangeName(name)}`,
      keys: "whatever no binding matches is dropped",
    };
  }
  const isReached = trial?.bindings.length === 0;
  return { kind: "exchange", label: exchangeLink({ vhost, name }), keys: "whatever no binding matches", isReached };
}

function diagram(exchange, inbound, outbound, trial) {
  const { name, type, internal, alternate_exchange } = exchange;
  const routesByHeaders = (type === DELAYED ? exchange.arguments["x-delayed-type"] : type) === "headers";
  const sources = neighbours(inbound, "source", sourceLink);
  const destinations = neighbours(outbound, "destination", destinationLink, {
    matched: trial?.bindings,
    routesByHeaders,
  });
  if (!internal) sources.unshift({ kind: "others", label: "Publishers" });
  if (alternate_exchange) destinations.push(alternateBox(exchange, trial));
  const unbound = name === "amq.topic" ? "Only MQTT subscribers, if any" : "Nothing: messages are dropped";
  if (!destinations.length) destinations.push({ kind: "others", label: unbound });
  const box = ({ kind, label, keys, isReached }) =>
    h(
      "li.box",
      { class: isReached ? `${kind} reached` : kind },
      h("span", isReached && icon("good"), label, kind !== "others" && h("small", ` ${kind}`)),
      keys && h("code", { title: keys }, keys),
    );
  const rows = Math.max(sources.length, destinations.length);
  const wires = (boxes, curve) =>
    h(
      "svg.wires",
      { viewBox: `0 0 2 ${rows}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      boxes.map(({ isReached }, place) => h("path", { class: isReached && "reached", d: curve(place + 0.5) })),
    );
  return h(
    "div.diagram",
    { "--rows": rows },
    h("ul", { "aria-label": "From" }, sources.map(box)),
    wires(sources, (y) => `M0 ${y}C1 ${y} 1 .5 2 .5`),
    h("ul", h("li.box.exchange.centre", h("span", exchangeName(name)), h("code", exchange.type))),
    wires(destinations, (y) => `M0 .5C1 .5 1 ${y} 2 ${y}`),
    h("ul", { "aria-label": "To" }, destinations.map(box)),
  );
}

function askToDelete(exchange) {
  askToDestroy(`Delete ${inVhost(exchange)}?`, "Delete", exchangePath(exchange), async () => {
    await request("DELETE", exchangePath(exchange));
    go("exchanges");
    return `${exchange.name} is deleted.`;
  });
}
