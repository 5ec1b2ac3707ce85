// The address after `#` holds the whole state of a view, so that any view can be shared.

import { path, withQuery } from "./api.js";
import { redraw } from "./live.js";

export function currentRoute() {
  const [, place, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash);
  return { place, segments: place.split("/").map(decoded), query: Object.fromEntries(new URLSearchParams(query)) };
}

function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment; // A link that was cut short leads to "not found".
  }
}

export function hrefWith(changes) {
  const { place, query } = currentRoute();
  return withQuery(`#/${place}`, { ...query, ...changes });
}

/** Leaves no step in the history, as a search does this for every word. */
export function setQuery(changes) {
  history.replaceState(null, "", hrefWith(changes));
  redraw();
}

export function go(place) {
  location.hash = `#/${place}`;
  redraw(); // Before the event comes, so that nothing asks again for what was just deleted.
}

// Each of these is both a path of the API and a place in the console.
export const queuePath = ({ vhost, name }) => path`queues/${vhost}/${name}`;
export const exchangePath = ({ vhost, name }) => path`exchanges/${vhost}/${name || "amq.default"}`;
