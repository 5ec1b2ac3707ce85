// Reading the messages of a queue, a stream or a delayed-message exchange, without taking them.

import { path, request, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, hexDump, indentedJson, literal, moment, plural, words } from "../lib/format.js";
import { ONCE, refresh, watch } from "../lib/live.js";
import { currentRoute, hrefWith, setQuery } from "../lib/route.js";
import { conditionsOnShow, deathFields, REASONS, stateField } from "./conditions.js";
import { ask } from "./dialog.js";
import { input, valuesOf } from "./forms.js";
import { column, table } from "./table.js";
import { button, callout, chip, empty, exchangeLink, facts, loaded, queueLink, quiet } from "./widgets.js";

const PAGE_MESSAGES = 25;
const PREVIEW_CHARACTERS = 200;
const SECONDS_MAX = 1e11; // The year 5138, or in milliseconds 1973.
const REMOVABLE_STATES = ["ready", "retrying", "delayed"];
const DEATH_HEADER = /^x-(death|(first|last)-death-(queue|reason|exchange))$/;
const CONTROL_CHARACTER = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f]/;

const reasonOf = ({ reason }) => (Object.hasOwn(REASONS, literal(reason)) ? REASONS[reason] : literal(reason));

/**
 * `holder` has the `target` in the API and its `vhost`. It may have a way to `redrive` a message, or be a `stream`, with
 * its `first_offset` and `next_offset`.
 */
export function messageBrowser(holder) {
  const { cursor, from, since } = currentRoute().query;
  const shown = conditionsOnShow();
  const parameters = { ...shown, cursor: cursor ?? from, since, count: PAGE_MESSAGES };
  const source = watch(withQuery(`${holder.target}/messages`, parameters), ONCE);
  const isNarrowed = Object.values(shown).some(Boolean) || cursor || from || since;
  const nothing = ({ next, examined }) => {
    if (next) return `No match among ${plural(examined, "message")} so far. The next page searches on.`;
    return isNarrowed ? "No message matches." : "There are no messages here.";
  };
  const page = (found) => [
    found.items.length ? found.items.map((message) => messageView(holder, message)) : empty(nothing(found)),
    h(
      "footer.pager",
      h("span", "Browsing takes nothing and changes nothing."),
      cursor && step("First page", null),
      holder.stream && !shown.contains && earlierStep(holder.stream, found),
      found.next && step("Next page", found.next),
      holder.stream && !shown.contains && found.next && latestStep(holder.stream),
    ),
  ];
  return h("section.card", { "aria-label": "Messages" }, conditions(holder, shown), loaded(source, page));
}

const step = (label, cursor) => h("a.button", { href: hrefWith({ cursor }) }, label);
const pageBefore = (stream, offset) => Math.max(stream.first_offset, offset - PAGE_MESSAGES);
const latestStep = (stream) => step("Latest", pageBefore(stream, stream.next_offset));

function earlierStep(stream, { items }) {
  const offset = items.length ? Number(items[0].id) : stream.next_offset;
  return offset > stream.first_offset && step("Previous page", pageBefore(stream, offset));
}

/** The page is not among them, so a new search begins again. */
function conditions({ stream }, shown) {
  function onsubmit(event) {
    event.preventDefault();
    const { time, ...values } = valuesOf(event.target);
    setQuery({ cursor: null, since: time && Date.parse(time), ...values });
    refresh();
  }
  const { from, since } = currentRoute().query;
  const time = Number(since) ? moment(Number(since)).replace(" ", "T") : "";
  const clearing = (other) => (event) => (event.target.form.elements[other].value = "");
  const choices = stream
    ? [
        input("from", "From offset", { type: "number", min: 0, value: from, oninput: clearing("time") }),
        input("time", "Or from time", { type: "datetime-local", step: 1, value: time, oninput: clearing("from") }),
      ]
    : [stateField(shown), deathFields(shown)];
  const text = input("contains", "Containing", {
    type: "search",
    value: shown.contains,
    placeholder: "Text in a body or header",
  });
  return h("form.toolbar", { onsubmit }, text, choices, h("button", "Show"));
}

/** A publisher may put anything at all under this name. */
function deathsOf({ properties }) {
  const deaths = properties.headers?.["x-death"];
  const isDeath = (death) => typeof death?.queue === "string" && typeof death.reason === "string";
  return Array.isArray(deaths) && deaths.every(isDeath) ? deaths : [];
}

function messageView(holder, message) {
  const [death] = deathsOf(message);
  const isText = message.payload_encoding === "string" && !CONTROL_CHARACTER.test(message.payload);
  const preview = isText ? message.payload.slice(0, PREVIEW_CHARACTERS) || quiet("empty") : quiet("binary");
  return h(
    "details.message",
    { key: message.id },
    h(
      "summary",
      h("span.quiet.id", message.id),
      h("code.preview", preview),
      h(
        "span",
        death && chip(reasonOf(death)),
        !holder.stream && message.state !== "ready" && chip(words(message.state)),
      ),
      h("span.quiet.wide.size", bytes(message.payload_bytes)),
      h("span.quiet.wide", moment(message.arrived_at)),
    ),
    h("div.opened", h("div", bodyView(message, isText), deathsView(holder, message)), envelopeView(holder, message)),
  );
}

const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const bodies = new WeakMap(); // The page is drawn again at every poll, and a body never changes.

function bodyView(message, isText) {
  if (!bodies.has(message)) {
    const { payload, payload_encoding } = message;
    const data = payload_encoding === "base64" ? fromBase64(payload) : new TextEncoder().encode(payload);
    bodies.set(message, { size: data.length, text: isText ? (indentedJson(payload) ?? payload) : hexDump(data) });
  }
  const { size, text } = bodies.get(message);
  return [
    h("h3", "Body"),
    h("pre", { class: !isText && "hex", tabindex: 0 }, text),
    size < message.payload_bytes &&
      callout("note", `These are the first ${count(size)} of ${count(message.payload_bytes)} bytes.`),
  ];
}

function deathsView({ vhost }, message) {
  const deaths = deathsOf(message);
  const columns = [
    column("Queue", ({ queue }) => queueLink({ vhost, name: queue })),
    column("Why", reasonOf),
    column("Times", (death) => literal(death.count), "number"),
    column("First", ({ time }) => (typeof time === "number" ? moment(1000 * time) : literal(time))),
    column("Routing keys", (death) => h("code", [death["routing-keys"]].flat().map(literal).join(", ")), "wide"),
  ];
  return deaths.length > 0 && [h("h3", "Deaths, newest first"), table(columns, deaths, { key: () => null })];
}

function valueView(value, type) {
  if (type === "binary") return h("code.value.hex", hexDump(fromBase64(value)));
  // A timestamp is meant to be in seconds, but many publishers give milliseconds.
  const time = type === "timestamp" && new Date(value < SECONDS_MAX ? 1000 * Number(value) : Number(value));
  return [time && !isNaN(time) && `${moment(time)} `, h("code.value", { class: time && "quiet" }, literal(value))];
}

function envelopeView(holder, message) {
  const { headers = {}, ...properties } = message.properties;
  const hasDied = deathsOf(message).length > 0;
  const ownHeaders = Object.entries(headers).filter(([name]) => !(hasDied && DEATH_HEADER.test(name)));
  const literals = (entries, types) =>
    Object.fromEntries(entries.map(([name, value]) => [name, valueView(value, types[name])]));
  const isRemovable = !holder.stream && REMOVABLE_STATES.includes(message.state);
  return h(
    "div",
    h("h3", "Delivery"),
    facts({
      Exchange: exchangeLink({ vhost: holder.vhost, name: message.exchange }),
      "Routing key": h("code", message.routing_key),
      Arrived: moment(message.arrived_at),
      Due: message.due_at && moment(message.due_at),
      "Failed deliveries": message.redelivered ? count(message.delivery_count) : null,
      ...literals(Object.entries(properties), { timestamp: "timestamp" }),
    }),
    ownHeaders.length > 0 && [h("h3", "Headers"), facts(literals(ownHeaders, message.header_types ?? {}))],
    isRemovable &&
      h(
        "div.actions",
        hasDied && holder.redrive && button("Redrive this message", () => holder.redrive(message)),
        button("Remove this message", () => askToRemove(holder, message), "risky"),
      ),
  );
}

function askToRemove({ target }, { id }) {
  ask({
    title: `Remove message ${id}?`,
    action: "Remove",
    isDestructive: true,
    body: () => h("p", "It is destroyed, and not dead-lettered."),
    async submit() {
      await request("DELETE", target + path`/messages/${id}`);
      return "The message is removed.";
    },
  });
}
