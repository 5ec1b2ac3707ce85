import { h } from "../lib/dom.js";
import { redraw } from "../lib/live.js";
import { logIn, session } from "../lib/session.js";
import { input, valuesOf } from "../parts/forms.js";
import { callout } from "../parts/widgets.js";

let isBusy = false;

async function onsubmit(event) {
  event.preventDefault();
  if (isBusy) return;
  const { username, password } = valuesOf(event.target);
  isBusy = true;
  redraw();
  await logIn(username, password).catch((error) => (session.remark = error.message));
  isBusy = false;
  redraw();
}

export function loginPage() {
  document.title = "Log in · Leveret";
  return h(
    "main.login",
    h(
      "form.card.fields",
      { onsubmit },
      h("h1.brand", h("img", { src: "icon.svg", alt: "" }), "Leveret"),
      input("username", "Username", { required: true, autofocus: true, autocomplete: "username" }),
      input("password", "Password", { required: true, type: "password", autocomplete: "current-password" }),
      session.remark && callout("bad", session.remark),
      h("button.primary", { "aria-busy": `${isBusy}` }, "Log in"),
    ),
  );
}
