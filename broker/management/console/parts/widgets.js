// Small pieces that many pages use.

import { path, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { literal, visible } from "../lib/format.js";
import { exchangePath, queuePath } from "../lib/route.js";

// Each level has a shape of its own, so that none depends on its colour.
const ICONS = {
  good: "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13M5.2 8.2l2 2l3.6-4",
  warning: "M8 1.8L14.8 14H1.2zM8 6.5v3M8 11.7v.1",
  bad: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3zM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  note: "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13M8 7.5V11M8 5v.1",
};

export const icon = (level) =>
  h("svg.icon", { class: level, viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: ICONS[level] }));
export const status = (level, text) => h("span.status", { class: level }, icon(level), text);
export const callout = (level, ...content) =>
  h("div.callout", { class: level, role: level === "bad" && "alert" }, icon(level), h("div", content));
export const quiet = (...content) => h("span.quiet", content);
export const chip = (text) => h("span.chip", text);
export const empty = (...content) => h("p.empty", content);
export const button = (label, onclick, kind) => h("button", { type: "button", class: kind, onclick }, label);
export const link = (place, ...content) => h("a", { href: `#/${place}` }, content);

export const exchangeName = (name) => visible(name) || "(default)";
export const inVhost = ({ name, vhost }) => `${visible(name)} in vhost ${visible(vhost)}`;
export const queueLink = (queue) => link(queuePath(queue), visible(queue.name));
export const exchangeLink = (exchange) => link(exchangePath(exchange), exchangeName(exchange.name));
export const messageLink = (queue, id) => link(withQuery(`${queuePath(queue)}/messages`, { cursor: id }), id);
export const connectionLink = ({ name }) => link(path`connections/${name}`, shortName(name));
export const channelLink = ({ name }) => link(path`channels/${name}`, shortName(name));
/** A connection is named "client -> server", and the server's half says little. */
export const shortName = (name) => name.replace(/ -> \S+/, "");

export function heading(title, { above, beside, actions } = {}) {
  document.title = `${title} · Leveret`;
  return h(
    "header.heading",
    h("div", above && h("p.crumbs", above), h("div.title", h("h1", visible(title)), beside)),
    h("div.actions", actions),
  );
}

export function card(title, content, actions) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), h("div.actions", actions)), content);
}

/** What a source has, or why it has nothing. */
export function loaded(source, view) {
  if (source.data !== undefined) return view(source.data);
  return source.error ? callout("bad", source.error.message) : h("p.empty.loading", "Loading…");
}

export function tabs(entries, current) {
  const tab = ([place, label]) => h("a", { href: `#/${place}`, "aria-current": place === current && "page" }, label);
  return h("nav.tabs", { "aria-label": "Sections" }, entries.map(tab));
}

const terms = (selector, entries) =>
  h(
    selector,
    Object.entries(entries).map(([term, value]) => value != null && h("div", h("dt", term), h("dd", value))),
  );

/** Both leave out the entries that are null. */
export const facts = (entries) => terms("dl.facts", entries);
export const figures = (entries) => terms("dl.figures", entries);

export function pairs(table) {
  const pair = ([name, value]) => h("code.pair", quiet(name, ": "), literal(value));
  return h("span.pairs", Object.entries(table ?? {}).map(pair));
}

export const meter = (share) => h("span.meter", { "--share": Math.min(1, share || 0), "aria-hidden": "true" });
