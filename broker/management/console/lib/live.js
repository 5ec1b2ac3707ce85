// Polling. A view calls `watch` for what it shows, and exactly what the last drawing watched is kept fresh.

import { request } from "./api.js";
import { writeJson } from "./json.js";

export const FAST_MS = 1000; // Only for which nodes are up, which a node knows without asking.
export const NORMAL_MS = 5000; // Rates are sampled no more often.
export const SLOW_MS = 60_000;
export const ONCE = Infinity;
const HURRY_MS = 6000; // Long enough for the elections that follow a node's death or return.
const POLL_PATIENCE_MS = 8000; // The node itself gives up on a silent peer after three seconds.

const sources = new Map();
let watched = new Set();
let draw = () => {};
let isDrawPending = false;
let hurryUntil = 0;

class Source {
  data; // Undefined until the first answer.
  error = null;
  answeredAt = 0;
  isPending = true; // What it holds, if anything, answers an earlier question.
  #timer;
  #latest = null; // Tells the request that counts from those that it overtook.

  async fetch() {
    this.stop();
    if (document.hidden) return;
    const mine = (this.#latest = {});
    let outcome;
    try {
      const patienceMs = this.everyMs === ONCE ? undefined : POLL_PATIENCE_MS;
      const data = await request(this.body ? "POST" : "GET", this.target, this.body, patienceMs);
      outcome = { data, error: null, answeredAt: Date.now() };
    } catch (error) {
      const isFinal = this.everyMs === ONCE || (error.status >= 400 && error.status < 500);
      outcome = isFinal ? { data: undefined, error } : { error };
    }
    if (mine !== this.#latest) return;
    Object.assign(this, outcome, { isPending: false });
    if (this.everyMs !== ONCE) this.#timer = setTimeout(() => this.fetch(), this.#pauseMs());
    redraw();
  }

  #pauseMs() {
    if (this.everyMs <= NORMAL_MS && Date.now() < hurryUntil) return FAST_MS;
    return this.error ? Math.min(this.everyMs, NORMAL_MS) : this.everyMs;
  }

  stop() {
    clearTimeout(this.#timer);
    this.#latest = null;
  }
}

/** When the target of a `slot` changes, the old answer stays on show until the new one comes. A `body` is posted. */
export function watch(target, everyMs = NORMAL_MS, { slot = target, body } = {}) {
  if (!sources.has(slot)) sources.set(slot, new Source());
  const source = sources.get(slot);
  watched.add(slot);
  if (source.target !== target || source.everyMs !== everyMs || writeJson(source.body) !== writeJson(body)) {
    Object.assign(source, { target, everyMs, body, isPending: true }).fetch();
  }
  return source;
}

/** A source that is showing an old answer because the last request failed. */
export function staleSource() {
  return [...sources.values()].find((source) => source.error && source.data !== undefined);
}

export function refresh() {
  for (const source of sources.values()) source.fetch();
}

/** Polls faster for a while, as something has happened whose effects are still to come. */
export function hurry() {
  hurryUntil = Date.now() + HURRY_MS;
  resume();
}

function resume() {
  for (const source of sources.values()) {
    if (source.everyMs <= NORMAL_MS || source.data === undefined) source.fetch();
  }
}

export function redraw() {
  if (isDrawPending) return;
  isDrawPending = true;
  queueMicrotask(() => {
    isDrawPending = false;
    watched = new Set();
    draw();
    for (const [slot, source] of sources) {
      if (watched.has(slot)) continue;
      source.stop();
      sources.delete(slot);
    }
  });
}

export function start(drawing) {
  draw = drawing;
  document.addEventListener("visibilitychange", resume);
  redraw();
}
