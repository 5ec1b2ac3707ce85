// The frame around every page, and the choice of page.

import { h, render } from "./lib/dom.js";
import { clock } from "./lib/format.js";
import { redraw, SLOW_MS, staleSource, start, watch } from "./lib/live.js";
import { currentRoute } from "./lib/route.js";
import { checkSession, followSession, logOut, may, session } from "./lib/session.js";
import { auditPage } from "./pages/audit.js";
import { channelPage, channelsPage, connectionPage, connectionsPage, consumersPage } from "./pages/clients.js";
import { clusterPage } from "./pages/cluster.js";
import { definitionsPage } from "./pages/definitions.js";
import { deletedPage } from "./pages/deleted.js";
import { exchangePage } from "./pages/exchange.js";
import { exchangesPage } from "./pages/exchanges.js";
import { findPage } from "./pages/find.js";
import { limitsPage } from "./pages/limits.js";
import { linksPage } from "./pages/links.js";
import { loginPage } from "./pages/login.js";
import { mqttPage } from "./pages/mqtt.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { streamClientsPage } from "./pages/streams.js";
import { userPage, usersPage } from "./pages/users.js";
import { vhostsPage } from "./pages/vhosts.js";
import { closeDialog, drawDialog, notify } from "./parts/dialog.js";
import { button, callout, empty, heading, link } from "./parts/widgets.js";

const section = (place, label, tag, list, detail) => ({ place, label, tag, list, detail });

const MENU = [
  [
    section("", "Overview", "management", overviewPage),
    section("cluster", "Cluster", "monitoring", clusterPage),
    section("queues", "Queues", "management", queuesPage, queuePage),
    section("exchanges", "Exchanges", "management", exchangesPage, exchangePage),
  ],
  [
    section("connections", "Connections", "management", connectionsPage, connectionPage),
    section("channels", "Channels", "management", channelsPage, channelPage),
    section("consumers", "Consumers", "management", consumersPage),
    section("mqtt", "MQTT sessions", "monitoring", mqttPage),
    section("stream-clients", "Stream clients", "management", streamClientsPage, streamClientsPage),
    section("links", "Links", "monitoring", linksPage, linksPage),
  ],
  [
    section("find", "Find a message", "management", findPage),
    section("deleted-queues", "Deleted queues", "management", deletedPage),
    section("audit", "Audit trail", "management", auditPage),
  ],
  [
    section("policies", "Policies", "policymaker", policiesPage),
    section("limits", "Limits", "management", limitsPage),
    section("vhosts", "Vhosts", "administrator", vhostsPage),
    section("users", "Users", "administrator", usersPage, userPage),
    section("definitions", "Definitions", "administrator", definitionsPage),
  ],
];
const THEMES = ["system", "light", "dark"];
const app = document.getElementById("app");
const root = document.documentElement;
let isMenuOpen = false;

function page([first, ...names]) {
  const found = MENU.flat().find(({ place }) => place === first);
  const view = names[0] ? found?.detail : found?.list;
  if (!view) return [heading("No such page"), empty("This link leads nowhere. ", link("", "Go to the overview."))];
  if (!may(found.tag)) return [heading(found.label), callout("note", `This page needs the tag “${found.tag}”.`)];
  try {
    return view(...names);
  } catch (error) {
    reportError(error); // The last drawing must not stay on show, as if it were current.
    return [heading(found.label), callout("bad", `The console cannot show this page: ${error.message}`)];
  }
}

function setMenu(isOpen) {
  isMenuOpen = isOpen;
  redraw();
}

function nextTheme() {
  localStorage.theme = root.dataset.theme = THEMES[(THEMES.indexOf(root.dataset.theme) + 1) % THEMES.length];
  redraw();
}

function sidebar(current) {
  const entry = ({ place, label, tag }) =>
    may(tag) && h("a", { href: `#/${place}`, "aria-current": place === current && "page" }, label);
  const cluster = watch("cluster-name", SLOW_MS).data?.name;
  return h(
    "aside",
    { class: isMenuOpen && "open" },
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), h("span", "Leveret", h("small", cluster))),
    h("button.menu", { "aria-expanded": `${isMenuOpen}`, onclick: () => setMenu(!isMenuOpen) }, "Menu"),
    h(
      "nav",
      { "aria-label": "Pages", onclick: () => setMenu(false) },
      MENU.map((group) => h("div", group.map(entry))),
    ),
    h(
      "footer",
      h("p", session.user.name, h("small", session.user.tags.join(", "))),
      button(`Theme: ${root.dataset.theme}`, nextTheme),
      button("Log out", () => logOut().catch((error) => notify(["bad", error.message]))),
    ),
  );
}

function frame() {
  const { place, segments } = currentRoute();
  const content = page(segments);
  const stale = staleSource();
  return [
    button("Skip to the content", () => document.querySelector("main").focus(), "skip"),
    sidebar(segments[0]),
    h(
      "main",
      { tabindex: -1 },
      stale && callout("bad", h("strong", `Not updated since ${clock(stale.answeredAt)}. `), stale.error.message),
      h("div.page", { key: place, class: stale && "stale" }, content),
    ),
  ];
}

function draw() {
  followSession();
  if (session.user === undefined) render(app, h("p.empty.loading", "Loading…"));
  else render(app, session.user ? frame() : loginPage());
  drawDialog();
}

addEventListener("hashchange", ({ oldURL, newURL }) => {
  closeDialog();
  if (oldURL.split("?")[0] === newURL.split("?")[0]) return;
  document.querySelector("main")?.focus({ preventScroll: true });
  scrollTo(0, 0);
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("main input[type=search]");
  if (event.key !== "/" || !search || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  search.focus();
});

root.dataset.theme = localStorage.theme ?? THEMES[0];
start(draw);
checkSession();
