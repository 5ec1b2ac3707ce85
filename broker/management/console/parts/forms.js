// The fields of forms.

import { h } from "../lib/dom.js";
import { parseJson } from "../lib/json.js";
import { currentRoute } from "../lib/route.js";

export const valuesOf = (form) => Object.fromEntries(new FormData(form));

/** A dialog shows it beside the field of that name. */
export const fieldError = (field, message) => Object.assign(new Error(message), { field });

let unmarked = null;

/** Draws fields, with the problem beside its own. Also says whether that one was among them. */
export function markingProblem(problem, draw) {
  unmarked = problem;
  const outcome = [draw(), !unmarked];
  unmarked = null;
  return outcome;
}

function field(name, label, hint, tag, props, children) {
  const id = `field-${name}-${label.replaceAll(" ", "-")}`; // A dialog may use the same name as the page behind it.
  const problem = unmarked?.field === name && unmarked.message;
  if (problem) unmarked = null;
  return h(
    "div.field",
    { key: name },
    h("label", { for: id }, label),
    h(
      tag,
      { id, name, "aria-describedby": hint && `${id}-hint`, "aria-invalid": problem && "true", ...props },
      children,
    ),
    problem && h("p.problem", { role: "alert" }, problem),
    hint && h("small", { id: `${id}-hint` }, hint),
  );
}

const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

export const input = (name, label, { hint, ...props } = {}) =>
  field(name, label, hint, "input", { ...VERBATIM, ...props });

export const textarea = (name, label, { hint, ...props } = {}) =>
  field(name, label, hint, "textarea", { rows: 3, ...VERBATIM, ...props });

/** A choice is a value, or a pair of a value and its label. */
export function select(name, label, choices, { hint, ...props } = {}) {
  const option = ([value, text = value]) => h("option", { value }, text);
  return field(
    name,
    label,
    hint,
    "select",
    props,
    choices.map((choice) => option([choice].flat())),
  );
}

const choice = (props, label, hint) => h("label.choice", h("input", props), h("span", label, hint && h("small", hint)));

export const checkbox = (name, label, { hint, checked } = {}) =>
  choice({ type: "checkbox", name, checked }, label, hint);

/** `choices` gives each value's label and explanation. The first is chosen. */
export function radios(name, legend, choices) {
  const radio = ([value, texts], place) => choice({ type: "radio", name, value, checked: place === 0 }, ...texts);
  return h("fieldset", h("legend", legend), Object.entries(choices).map(radio));
}

export const row = (...fields) => h("div.row", fields);

export function vhostSelect(names, vhost = currentRoute().query.vhost) {
  return select("vhost", "Vhost", names, { required: true, value: names.includes(vhost) ? vhost : names[0] });
}

export function jsonObject(text, field) {
  let value;
  try {
    value = parseJson(text?.trim() || "{}");
  } catch (error) {
    throw fieldError(field, `This is not valid JSON. ${error.message}`);
  }
  if (value === null || typeof value !== "object" || Array.isArray(value)) {
    throw fieldError(field, 'This must be a JSON object, such as {"name": "value"}.');
  }
  return value;
}
