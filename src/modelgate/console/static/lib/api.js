// The gateway's API, called with the session cookie.

import { toast } from "./parts.js";

export const LONGEST_PAGE = 1000;
const OWN_PAGE = { "X-Model-Gate-Console": "1" };
const UNREACHABLE = "The gateway cannot be reached. Check your connection and try again.";
const IN_DOUBT = "The gateway did not confirm this, so it may have gone through. Trying again will not do it twice.";
const DONE_BEFORE = "Your earlier try had gone through";

class Refusal extends Error {
  constructor(status, body) {
    super(body?.message ?? (status ? `The gateway answered HTTP ${status}.` : UNREACHABLE));
    Object.assign(this, { status, code: body?.error, field: body?.field, problems: body?.problems ?? [] });
    if (status === 401) dispatchEvent(new Event("unauthorized"));
  }
}

/** path`/v1/jobs/${id}` keeps each value inside its own segment. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function withQuery(address, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0));
  return given.size ? `${address}${address.includes("?") ? "&" : "?"}${given}` : address;
}

export async function send(method, address, body, moreHeaders) {
  const headers = { ...OWN_PAGE, "Content-Type": "application/json", ...moreHeaders };
  const response = await fetch(address, { method, headers, body: JSON.stringify(body), cache: "no-store" }).catch(
    () => {
      throw new Refusal(0);
    },
  );
  if (response.status === 204) return null;
  const reply = await response.json().catch(() => null);
  if (!response.ok || !reply) throw new Refusal(response.status, reply);
  if (response.headers.has("Idempotent-Replayed")) toast(`${DONE_BEFORE}, so it was not done again.`, "bad");
  return reply;
}

export const get = (address, query) => send("GET", withQuery(address, query));
export const post = (address, body) => send("POST", address, body);

const idempotencyKeys = new Map();

/** For what creates or spends. An address keeps its key until that is known to be used, so it outlives a dialog. */
export async function postOnce(address, body) {
  if (!idempotencyKeys.has(address)) idempotencyKeys.set(address, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  try {
    const reply = await send("POST", address, body, { "Idempotency-Key": idempotencyKeys.get(address) });
    idempotencyKeys.delete(address);
    return reply;
  } catch (error) {
    if (error.code === "idempotency_key_reused") {
      idempotencyKeys.delete(address);
      error.message = `${DONE_BEFORE}, with other values. Send this again only if you want both.`;
    } else if (!error.code || error.status >= 500) {
      error.message = IN_DOUBT;
    }
    throw error;
  }
}

/** Every page of a list as one, with a report's `total`. */
export async function getWhole(address, query) {
  const whole = { data: [] };
  let page;
  do {
    page = await get(address, { ...query, after: page?.next, limit: LONGEST_PAGE });
    whole.data.push(...page.data);
    whole.total = page.total;
  } while (page.next);
  return whole;
}

export const getAll = async (address, query) => (await getWhole(address, query)).data;

/** The browser streams the file from disk. Only XMLHttpRequest tells how far it has come. */
export function upload(address, file, type, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", address);
    request.responseType = "json";
    const headers = { ...OWN_PAGE, ...(type && { "Content-Type": type }) }; // a form names its own
    Object.entries(headers).forEach((header) => request.setRequestHeader(...header));
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onloadend = () =>
      request.status === 200 ? resolve(request.response) : reject(new Refusal(request.status, request.response));
    request.send(file);
  });
}
