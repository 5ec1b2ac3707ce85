// Dialogs, their fields, and the notices that follow them.

import { h, render } from "../lib/dom.js";
import { parseJson } from "../lib/json.js";
import { refresh } from "../lib/live.js";
import { currentRoute } from "../lib/route.js";
import { button, callout } from "./widgets.js";

const NOTICE_MS = 6000;
let noticeTimer;

export function notify(level, text) {
  const notices = document.getElementById("notices");
  render(notices, callout(level, text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => render(notices), NOTICE_MS);
}

/** For a change that needs no question. `change` gives the words that report its success. */
export async function act(change) {
  try {
    notify("good", await change());
  } catch (error) {
    notify("bad", error.message);
  }
  refresh();
}

export const valuesOf = (form) => Object.fromEntries(new FormData(form));

/**
 * Opens a dialog. `body` is given the fields' values as they change. `submit` gives the words that report its success,
 * or throws, which leaves the dialog open with the reason.
 */
export function ask({ title, body, action, isDestructive = false, submit }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const state = { values: {}, problem: null, isBusy: false };

  function update(changes) {
    const { values, problem, isBusy } = Object.assign(state, changes);
    const oninput = ({ currentTarget }) => update({ values: valuesOf(currentTarget) });
    const proceed = h("button", { class: isDestructive ? "destructive" : "primary", "aria-busy": `${isBusy}` }, action);
    const footer = h(
      "footer",
      button("Cancel", () => dialog.close()),
      proceed,
    );
    const fields = h("div.fields", body(values));
    render(
      dialog,
      h("form", { onsubmit, oninput }, h("h2", title), fields, problem && callout("bad", problem), footer),
    );
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (state.isBusy) return;
    update({ isBusy: true, problem: null });
    try {
      const report = await submit(valuesOf(event.target));
      dialog.close();
      notify("good", report);
      refresh();
    } catch (error) {
      update({ isBusy: false, problem: error.message });
      if (!dialog.open) notify("bad", error.message);
    }
  }

  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  update();
  dialog.showModal();
}

/** Cancel has the focus, so a stray Enter destroys nothing. */
export function confirmDestruction(title, consequence, action, submit) {
  ask({ title, body: () => h("p", consequence), action, isDestructive: true, submit });
}

function field(name, label, hint, tag, props, children) {
  const id = `field-${name}-${label.replaceAll(" ", "-")}`; // A dialog may use the same name as the page behind it.
  return h(
    "div.field",
    { key: name },
    h("label", { for: id }, label),
    h(tag, { id, name, "aria-describedby": hint && `${id}-hint`, ...props }, children),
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

export function vhostSelect(names) {
  const { vhost } = currentRoute().query;
  return select("vhost", "Vhost", names, { required: true, value: names.includes(vhost) ? vhost : names[0] });
}

export function jsonObject(text, label) {
  let value;
  try {
    value = parseJson(text?.trim() || "{}");
  } catch (error) {
    throw new Error(`${label}: ${error.message}`);
  }
  if (value === null || typeof value !== "object" || Array.isArray(value)) {
    throw new Error(`${label}: this must be a JSON object, such as {"name": "value"}`);
  }
  return value;
}
