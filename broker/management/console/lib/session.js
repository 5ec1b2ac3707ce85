// Who is logged in. The proof is a cookie that scripts cannot read; the password is sent once and not kept.

import { request } from "./api.js";
import { redraw, watch } from "./live.js";

/** `user` is undefined until the node has said, and null for nobody. */
export const session = { user: undefined, remark: "" };

const ENDED = "Your session has ended.";
let followed;

function become(user, remark = "") {
  Object.assign(session, { user, remark });
  redraw();
}

export async function checkSession() {
  try {
    const { user } = await request("GET", "login");
    if (user || session.user !== null) become(user, session.user && !user ? ENDED : "");
  } catch (error) {
    if (session.user === undefined) become(null, error.message);
  }
}

/** Tags change, and another tab may log in as somebody else. */
export function followSession() {
  const answer = session.user && watch("login").data;
  if (answer && answer !== followed) become((followed = answer).user, answer.user ? "" : ENDED);
}

export async function logIn(username, password) {
  become(await request("POST", "login", { username, password }));
}

export async function logOut() {
  await request("DELETE", "login");
  become(null);
}

/** Only spares the user what the node would refuse. */
export function may(tag) {
  return tag === "management" || session.user.tags.some((own) => own === tag || own === "administrator");
}

// A 401 may mean a missing permission as well as an ended session.
addEventListener("refused", () => session.user && checkSession());
