// The API's PUT both creates and replaces, so a form must look before it writes.

import { request, withQuery } from "../lib/api.js";
import { list, literal } from "../lib/format.js";

/** The item of a list that has these values, if any. */
export async function findIn(target, wanted, columns) {
  const items = await request("GET", withQuery(target, { name: wanted.name, columns }));
  return items.find((item) => Object.entries(wanted).every(([field, value]) => item[field] === value));
}

/**
 * Gives a check to await before saving, which gives the item as it is now. It throws if the item has gone, and once for
 * each change that somebody else has made. `fieldsOf` gives what the form's fields hold for an item.
 */
export function editGuard(original, load, fieldsOf) {
  let seen = fieldsOf(original);
  return async (form) => {
    const current = await load();
    if (!current) throw new Error("It was deleted while you were editing it. Nothing is saved.");
    const [before, now] = [seen, (seen = fieldsOf(current))];
    const changes = Object.keys(now)
      .filter((name) => now[name] !== before[name])
      .map((name) => takeOver(form.elements[name], before[name], now[name]));
    if (!changes.length) return current;
    throw new Error(`It was changed while you were editing it: ${list(changes)}. Nothing is saved yet.`);
  };
}

function takeOver(control, before, now) {
  const property = control.type === "checkbox" ? "checked" : "value";
  const label = control.labels[0].querySelector("span")?.firstChild.data ?? control.labels[0].textContent;
  if (![before, now].includes(control[property])) return `${label} became ${literal(now)}, which yours would replace`;
  control[property] = now;
  return `${label} is brought up to date here`;
}
