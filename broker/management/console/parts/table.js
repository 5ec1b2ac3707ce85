// Tables, and lists that the node filters, sorts and pages.

import { path, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, list } from "../lib/format.js";
import { NORMAL_MS, SLOW_MS, watch } from "../lib/live.js";
import { currentRoute, setQuery } from "../lib/route.js";
import { button, callout, empty, loaded } from "./widgets.js";

const PAGE_SIZE = 50;
const TYPING_MS = 150;

/**
 * `kind` may hold "number" and "buttons", and for a narrow window "wide" (left out) or "folds" (on a line of its own).
 * `sort` is a field of the API.
 */
export const column = (title, cell, kind = "", sort = null) => ({ title, cell, kind, sort });

export const byName = (item) => JSON.stringify([item.vhost, item.name]);

export function table(columns, items, { key = byName, none }) {
  if (!items.length) return empty(none);
  const shown = columns.filter(Boolean);
  const row = (item) =>
    h(
      "tr",
      { key: key(item) },
      shown.map(({ title, cell, kind }) => h("td", { class: kind, "data-title": title }, [cell(item)])),
    );
  const narrow = {
    class: shown.some(({ kind }) => kind.includes("folds")) && "folding",
    "--narrow-columns": shown.filter(({ kind }) => !/wide|folds/.test(kind)).length,
  };
  return h("div.scroller", h("table", narrow, h("thead", h("tr", shown.map(header))), h("tbody", items.map(row))));
}

function header({ title, kind, sort }) {
  const props = { scope: "col", class: kind };
  if (!sort) return h("th", props, h("span", { class: kind.includes("buttons") && "unseen" }, title));
  const { query } = currentRoute();
  const isSorted = query.sort === sort;
  const reverse = isSorted ? !query.reverse : kind.includes("number"); // The largest number is the interesting one.
  const order = isSorted && (query.reverse ? "descending" : "ascending");
  return h(
    "th",
    { ...props, "aria-sort": order },
    button(title, () => setQuery({ sort, reverse, page: null })),
  );
}

/** The page of a list that the address asks for. */
export function watchPage(target, parameters = {}, everyMs = NORMAL_MS) {
  const { place, query } = currentRoute();
  const { name, search, sort, reverse, page } = query;
  const paging = { name, search, sort, sort_reverse: reverse, page: page ?? 1, page_size: PAGE_SIZE };
  return watch(withQuery(target, { ...paging, ...parameters }), everyMs, { slot: `${target} for ${place}` });
}

/** As `watchPage`, for a list that came whole. */
export function pageOf(all) {
  const { name = "", page = 1 } = currentRoute().query;
  const found = all.filter((item) => item.name.toLowerCase().includes(name.toLowerCase()));
  const items = found.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
  const counts = { item_count: items.length, filtered_count: found.length, total_count: all.length };
  return {
    data: {
      items,
      page: Number(page),
      page_size: PAGE_SIZE,
      page_count: Math.ceil(found.length / PAGE_SIZE),
      ...counts,
    },
  };
}

/** `missing` is null for a list that other nodes add nothing to. */
export const silence = ({ unreachable_nodes: silent = [] }, missing = "Any clients there are missing here.") =>
  silent.length > 0 && missing && callout("warning", `${list(silent)} did not answer. ${missing}`);

export function pagedTable(source, columns, { key, none, missing }) {
  return loaded(source, (page) => {
    const warning = silence(page, missing);
    const nothing = page.total_count ? "Nothing matches." : warning ? "The other nodes have none." : none;
    return [warning, table(columns, page.items, { key, none: nothing }), pager(page)];
  });
}

function pager({ page, page_count, page_size, item_count, filtered_count }) {
  if (page === 1 && page_count <= 1) return null;
  const first = (page - 1) * page_size;
  const step = (label, to) =>
    h("button", { type: "button", disabled: to < 1, onclick: () => setQuery({ page: to }) }, label);
  return h(
    "footer.pager",
    h("span", item_count > 0 && `${count(first + 1)}–${count(first + item_count)} of ${count(filtered_count)}`),
    step("Previous", Math.min(page - 1, Math.max(page_count, 1))),
    step("Next", page < page_count ? page + 1 : 0),
  );
}

export const toolbar = (...controls) => h("div.toolbar", { role: "search" }, controls);
export const listCard = (controls, content) => h("section.card", toolbar(controls), content);

const typing = {};

export function search(label, parameter = "name") {
  const oninput = ({ target }) => {
    clearTimeout(typing[parameter]);
    typing[parameter] = setTimeout(
      () => target.isConnected && setQuery({ [parameter]: target.value, page: null }),
      TYPING_MS,
    );
  };
  const value = currentRoute().query[parameter];
  return h("input", { type: "search", "aria-label": label, placeholder: label, value, oninput, spellcheck: "false" });
}

/** `choices` are pairs of a value and its label. */
export function filter(parameter, label, choices, chosen = currentRoute().query[parameter] ?? "") {
  const onchange = ({ target }) => setQuery({ [parameter]: target.value, page: null });
  const option = ([value, text]) => h("option", { key: value, value, selected: value === chosen }, text);
  return h("select", { "aria-label": label, value: chosen, onchange }, choices.map(option));
}

/** Undefined until they are known. */
export const watchVhostNames = () => watch("vhosts?columns=name", SLOW_MS).data?.map(({ name }) => name);

export const vhostFilter = (names = []) =>
  filter("vhost", "Vhost", [["", "All vhosts"], ...names.map((name) => [name, name])]);

export function inChosenVhost(kind) {
  const { vhost } = currentRoute().query;
  return vhost ? kind + path`/${vhost}` : kind;
}
