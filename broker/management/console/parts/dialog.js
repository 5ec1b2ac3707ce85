// Dialogs, and the notices that follow them.

import { h, render } from "../lib/dom.js";
import { redraw, refresh } from "../lib/live.js";
import { session } from "../lib/session.js";
import { markingProblem, valuesOf } from "./forms.js";
import { watchImpact } from "./impact.js";
import { button, callout } from "./widgets.js";

const NOTICE_MS = { good: 6000, note: 12_000, warning: 20_000, bad: 20_000 };
const UNDO_MS = 60_000;
const TYPING_MS = 300;
let noticeTimer, typingTimer;
let dialog = null;

/** A report is the words for a success, or a list of a level, words and perhaps a function that undoes it. */
export function notify(report) {
  const [level, text, undo] = Array.isArray(report) ? report : ["good", report];
  const notices = document.getElementById("notices");
  const dismiss = () => render(notices);
  const offer =
    undo &&
    h(
      "div.actions",
      button("Undo", () => (dismiss(), undo()), "primary"),
      button("Dismiss", dismiss),
    );
  render(notices, text && callout(level, text, offer));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(dismiss, undo ? UNDO_MS : NOTICE_MS[level]);
}

/** For a change that needs no question. `change` gives its report. */
export async function act(change) {
  notify(await change().catch((error) => ["bad", error.message]));
  refresh();
}

/**
 * Opens a dialog, with a `title` and an `action`. The rest are functions of the fields' values, and may be left out:
 * `body` draws the fields, and may `watch`. `impact` says what to ask the node, and the action waits for that answer.
 * `submit` gives a report, or throws, which leaves the dialog open with the reason. `blame` names a reason's field.
 */
export function ask(question) {
  closeDialog();
  const element = document.body.appendChild(document.createElement("dialog"));
  dialog = { ...question, element, owner: session.user.name, values: {}, problem: null, isBusy: false };
  element.ariaLabel = question.title;
  element.onclose = redraw; // A browser lets a second Escape through, and the drawing opens it again.
  element.oncancel = (event) => {
    event.preventDefault();
    if (!dialog.isBusy) closeDialog();
  };
  redraw();
}

/** Says what the DELETE of `target` would do, and then does it. Cancel has the focus, so a stray Enter does nothing. */
export function askToDestroy(title, action, target, submit) {
  ask({ title, action, isDestructive: true, impact: () => ({ target }), submit });
}

export function closeDialog() {
  dialog?.element.close();
  dialog?.element.remove();
  dialog = null;
  redraw();
}

/** While nobody is logged in it waits out of sight, with what was typed, for its owner to return. */
export function drawDialog() {
  if (!dialog) return;
  const { element, owner } = dialog;
  if (!session.user) return element.close();
  if (session.user.name !== owner) return closeDialog();
  render(element, form(dialog));
  if (!element.open) {
    element.showModal();
    readValues(dialog);
  }
  if (dialog.problem && dialog.problem !== dialog.revealed) reveal(element, (dialog.revealed = dialog.problem));
}

function readValues(state, isTyping = false) {
  state.values = valuesOf(state.element.firstChild);
  state.isSettled = !isTyping;
  clearTimeout(typingTimer);
  if (isTyping) typingTimer = setTimeout(() => readValues(state), TYPING_MS);
  else state.settled = state.values;
  redraw();
}

function form(state) {
  const { title, body, action, impact, values, settled, problem, isBusy } = state;
  // What is being deleted cannot be asked about any more.
  if (impact && settled && !isBusy) state.forecast = watchImpact(() => impact(settled));
  const { losses, others, isKnown, isHarmful } = state.forecast ?? {};
  const [fields, isMarked] = markingProblem(problem, () => body?.(values));
  const proceed = {
    class: state.isDestructive || isHarmful ? "destructive" : "primary",
    disabled: Boolean(impact) && !(isKnown && state.isSettled),
    "aria-busy": `${isBusy}`,
  };
  return h(
    "form",
    { onsubmit: (event) => onsubmit(event, state), oninput: () => readValues(state, true) },
    h("h2", title),
    h("div.fields", fields, h("div.impact", { "aria-live": "polite" }, !fields && losses, others)),
    h(
      "footer",
      fields && h("div.impact", { "aria-live": "polite" }, losses), // Fields may scroll. This stays by the button.
      problem && !isMarked && callout("bad", problem.message),
      isBusy && h("small", "It is sent, and cannot be called back."),
      h("button", { type: "button", disabled: isBusy, onclick: closeDialog }, "Cancel"),
      h("button", proceed, action),
    ),
  );
}

async function onsubmit(event, state) {
  event.preventDefault();
  if (state.isBusy) return;
  Object.assign(state, { isBusy: true, problem: null });
  redraw();
  try {
    const report = await state.submit(valuesOf(event.target), event.target);
    if (state === dialog) closeDialog();
    notify(report);
    refresh();
  } catch (error) {
    const problem = { message: error.message, field: error.field ?? state.blame?.(error.message, state.values) };
    Object.assign(state, { isBusy: false, problem });
    if (state === dialog) readValues(state);
    else notify(["bad", error.message]);
  }
}

function reveal(element, { field }) {
  const control = element.firstChild.elements[field];
  if (!control?.focus) return;
  control.closest("details")?.setAttribute("open", "");
  control.focus({ preventScroll: true });
  control.parentNode.scrollIntoView({ block: "center" });
}
