// Reading the messages of a queue, a stream or a delayed-message exchange, without taking them.

import { path, request, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, hexDump, indentedJson, literal, moment, plural, words } from "../lib/format.js";
import { ONCE, refresh, watch } from "../lib/live.js";
import { currentRoute, hrefWith, setQuery } from "../lib/route.js";
import { confirmDestruction, input, select, valuesOf } from "./forms.js";
import { column, table } from "./table.js";
import { button, callout, chip, empty, exchangeLink, facts, loaded, queueLink, quiet } from "./widgets.js";

const PAGE_MESSAGES = 25;
const PREVIEW_CHARACTERS = 200;
const STATES = ["ready", "unacked", "retrying", "delayed", "dead_lettering", "moving"];
const REMOVABLE_STATES = ["ready", "retrying", "delayed"];
const DEATH_HEADER = /^x-(death|(first|last)-death-(queue|reason|exchange))$/;
const CONTROL_CHARACTER = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f]/;

export const REASONS = {
  rejected: "Rejected",
  expired: "Expired",
  maxlen: "Pushed out by a limit",
  delivery_limit: "Past the delivery limit",
};

const reasonOf = ({ reason }) => (Object.hasOwn(REASONS, literal(reason)) ? REASONS[reason] : literal(reason));

/** `holder` has the `target` in the API and its `vhost`, and may have `isStream` and a way to `redrive` a message. */
export function messageBrowser(holder) {
  const { contains, state, reason, cursor, since } = currentRoute().query;
  const parameters = { contains, state, reason, cursor, since, count: PAGE_MESSAGES };
  const source = watch(withQuery(`${holder.target}/messages`, parameters), ONCE);
  const isNarrowed = contains || state || reason || cursor || since;
  const nothing = ({ next, examined }) => {
    if (next) return `No match among ${plural(examined, "message")} so far. The next page searches on.`;
    return isNarrowed ? "No message matches." : "There are no messages here.";
  };
  const page = (found) => [
    found.items.length ? found.items.map((message) => messageView(holder, message)) : empty(nothing(found)),
    h(
      "footer.pager",
      h("span", "Browsing takes nothing and changes nothing."),
      cursor && h("a.button", { href: hrefWith({ cursor: null }) }, "First page"),
      found.next && h("a.button", { href: hrefWith({ cursor: found.next }) }, "Next page"),
    ),
  ];
  return h("section.card", { "aria-label": "Messages" }, conditions(holder.isStream, parameters), loaded(source, page));
}

function conditions(isStream, { contains, state = "", reason = "", cursor, since }) {
  function onsubmit(event) {
    event.preventDefault();
    const { time, ...values } = valuesOf(event.target);
    setQuery({ cursor: null, since: time && Date.parse(time), ...values });
    refresh();
  }
  const time = Number(since) ? moment(Number(since)).replace(" ", "T") : "";
  const clearing = (other) => (event) => (event.target.form.elements[other].value = "");
  const choices = isStream
    ? [
        input("cursor", "From offset", { type: "number", min: 0, value: cursor, oninput: clearing("time") }),
        input("time", "Or from time", { type: "datetime-local", step: 1, value: time, oninput: clearing("cursor") }),
      ]
    : [
        select("state", "State", [["", "Any"], ...STATES.map((name) => [name, words(name)])], { value: state }),
        select("reason", "Last death", [["", "Any"], ...Object.entries(REASONS)], { value: reason }),
      ];
  const text = input("contains", "Containing", {
    type: "search",
    value: contains,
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
        !holder.isStream && message.state !== "ready" && chip(words(message.state)),
      ),
      h("span.quiet.wide.size", bytes(message.payload_bytes)),
      h("span.quiet.wide", moment(message.arrived_at)),
    ),
    h("div.opened", h("div", bodyView(message, isText), deathsView(holder, message)), envelopeView(holder, message)),
  );
}

const bodies = new WeakMap(); // The page is drawn again at every poll, and a body never changes.

function bodyView(message, isText) {
  if (!bodies.has(message)) {
    const { payload, payload_encoding } = message;
    const data =
      payload_encoding === "base64"
        ? Uint8Array.from(atob(payload), (character) => character.charCodeAt(0))
        : new TextEncoder().encode(payload);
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

function envelopeView(holder, message) {
  const { headers = {}, ...properties } = message.properties;
  const hasDied = deathsOf(message).length > 0;
  const ownHeaders = Object.entries(headers).filter(([name]) => !(hasDied && DEATH_HEADER.test(name)));
  const literals = (entries) => Object.fromEntries(entries.map(([name, value]) => [name, h("code", literal(value))]));
  const isRemovable = !holder.isStream && REMOVABLE_STATES.includes(message.state);
  return h(
    "div",
    h("h3", "Delivery"),
    facts({
      Exchange: exchangeLink({ vhost: holder.vhost, name: message.exchange }),
      "Routing key": h("code", message.routing_key),
      Arrived: moment(message.arrived_at),
      Due: message.due_at && moment(message.due_at),
      "Failed deliveries": message.redelivered ? count(message.delivery_count) : null,
      ...literals(Object.entries(properties)),
    }),
    ownHeaders.length > 0 && [h("h3", "Headers"), facts(literals(ownHeaders))],
    isRemovable &&
      h(
        "div.actions",
        hasDied && holder.redrive && button("Redrive this message", () => holder.redrive(message)),
        button("Remove this message", () => askToRemove(holder, message), "risky"),
      ),
  );
}

function askToRemove({ target }, { id }) {
  confirmDestruction(`Remove message ${id}?`, "It is destroyed, and not dead-lettered.", "Remove", async () => {
    await request("DELETE", target + path`/messages/${id}`);
    return "The message is removed.";
  });
}
