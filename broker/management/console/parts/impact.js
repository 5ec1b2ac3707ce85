// What an action would do, in the node's words, before it is taken.

import { h } from "../lib/dom.js";
import { count, visible } from "../lib/format.js";
import { NORMAL_MS, watch } from "../lib/live.js";
import { callout, quiet } from "./widgets.js";

const LEVELS = { loss: "bad", risk: "warning", note: "note" };

/** `question` gives the action's `target` and any `body`. It gives nothing, or throws, while the form is unfinished. */
export function watchImpact(question) {
  let asked;
  try {
    asked = question();
  } catch {
    asked = null; // Submitting says what is wrong.
  }
  if (!asked) return { isKnown: true };
  const { target, body, everyMs = NORMAL_MS } = asked;
  const { data, error, isPending } = watch(`impact/${target}`, everyMs, { slot: "impact", body });
  const effects = (!error && data?.effects) || [];
  const isLoss = ({ kind }) => kind === "loss";
  return {
    isKnown: !isPending,
    isHarmful: effects.some(isLoss),
    losses: error ? failure(error) : effects.filter(isLoss).map(effect),
    others: data || error ? effects.filter((each) => !isLoss(each)).map(effect) : h("p.empty.loading", "Counting…"),
  };
}

function failure({ status, message }) {
  const isRefusal = status >= 400 && status < 500;
  return callout("warning", isRefusal ? message : `What this would do is not known. ${message}`);
}

function effect({ kind, text, items, more }) {
  const named = [items.map((item) => h("li", visible(item))), more > 0 && h("li", quiet(`and ${count(more)} more`))];
  return callout(LEVELS[kind], text, items.length > 0 && h("ul", named));
}
