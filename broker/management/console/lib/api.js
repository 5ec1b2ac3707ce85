// Requests to the node that served the page.

import { sentence } from "./format.js";
import { parseJson, writeJson } from "./json.js";

const ANSWER_MS = 40_000; // Longer than the node waits for a queue, so that its own reason arrives first.
const QUESTIONS = /^(impact\/|login$)|\/route$/; // They are posted, and change nothing.

export class ApiError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/** path`queues/${vhost}/${name}` encodes the names. */
export function path(literals, ...names) {
  return String.raw(literals, ...names.map((name) => encodeURIComponent(name)));
}

export function withQuery(base, parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value || value === 0));
  return query.size ? `${base}?${query}` : base;
}

export async function send(method, target, body, patienceMs = ANSWER_MS) {
  // A browser resolves these even when they are encoded, and the request would reach some other resource.
  if (/\/\.\.?(\/|$)/.test(target.split("?")[0])) {
    throw new ApiError("A browser cannot ask for the name “.” or “..”. Use the command line for it.", 400);
  }
  let response, text;
  try {
    response = await fetch(`api/${target}`, {
      method,
      headers: { "X-Requested-With": "console", "Content-Type": "application/json" },
      body: body === undefined || body instanceof Blob ? body : writeJson(body),
      signal: AbortSignal.timeout(patienceMs),
    });
    text = await response.text();
  } catch {
    const doubt = method === "GET" || QUESTIONS.test(target) ? "" : " The request may have taken effect all the same.";
    throw new ApiError(`The node at ${location.host} does not answer.${doubt}`);
  }
  if (response.ok) return { status: response.status, text };
  const isOurs = response.headers.get("Content-Type")?.startsWith("application/json"); // A proxy's refusal is not.
  const reason = (isOurs && JSON.parse(text).reason) || `the answer was ${response.status} ${response.statusText}`;
  if (response.status === 401) dispatchEvent(new Event("refused"));
  throw new ApiError(sentence(reason), response.status);
}

export async function request(...parameters) {
  const { text } = await send(...parameters);
  return text ? parseJson(text) : null;
}

/** For a queue or an exchange, whose PUT leaves one that exists as it is. */
export async function declare(target, body) {
  const exists = (how) => Object.assign(new Error(`There is one of that name already. ${how}`), { field: "name" });
  const { status } = await send("PUT", target, body).catch((error) => {
    throw error.message.startsWith("Inequivalent") ? exists(error.message) : error;
  });
  if (status !== 201) throw exists("It is left as it is.");
}
