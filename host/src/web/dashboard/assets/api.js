// Requests to the host. Addresses are relative, so a proxy may serve the dashboard under a prefix.

import { sentence } from "./format.js";
import { parseRecords } from "./json.js";

const READ_TIMEOUT = 30_000;
const WRITE_TIMEOUT = 60_000;

/** The host answered, and said why it will not: the request is at fault, or the host lacks something, such as a key. */
export class Refusal extends Error {}

/** @type {Identity | undefined} */
let identity;

/** What a token may not do is not offered. @param {Right[]} rights any of them */
export const can = (...rights) => rights.some((right) => identity?.can.includes(right));

/** Asked for with each update, since a reload may change a token's rights. @returns {Promise<Identity>} */
export async function identify() {
  /** @type {Identity} */
  const answer = await get("session");
  identity = answer;
  return answer;
}

/** `path`, and those of `query` that have a value. @param {string} path @param {Values} query */
export function address(path, query) {
  const given = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value) given.set(name, value);
  return given.size ? `${path}?${given}` : path;
}

/** A browser would resolve `.` and `..` as folders, and the host drops a DEL before them. @param {string} name */
export const segment = (name) => encodeURIComponent(/^\.\.?$/.test(name) ? `\x7f${name}` : name);

/** @param {{name: string, key: string}} instance */
export const instancePath = ({ name, key }) => `workflows/${segment(name)}/${segment(key)}`;

/** @param {string} path @param {RequestInit} options */
async function request(path, options) {
  const isWrite = options.method === "POST";
  const doubt = isWrite ? " The action may have happened all the same, so look before you repeat it." : "";
  let response, text;
  try {
    response = await fetch(`api/v1/${path}`, options);
    text = await response.text();
  } catch (cause) {
    throw new Error(`The host does not answer.${doubt}`, { cause });
  }
  if (response.status === 401) location.reload();
  if (response.ok) return text || "null";
  const error = response.headers.get("content-type")?.startsWith("application/json") && JSON.parse(text).error;
  const message = sentence(error?.message || `the host answered with status ${response.status}`);
  const isRequestsFault = response.status < 500 && response.status !== 429;
  if (isRequestsFault || (error?.code === "internal" && !isWrite)) throw new Refusal(message);
  throw new Error(error?.code === "unavailable" ? message : message + doubt);
}

/** @param {string} path @param {Values} query */
const read = (path, query) => request(address(path, query), { signal: AbortSignal.timeout(READ_TIMEOUT) });

/** @param {string} path @param {Values} query */
export const get = async (path, query = {}) => JSON.parse(await read(path, query));

/** Gets what holds users' JSON. @param {string} path @param {Values} query */
export const getRecords = async (path, query = {}) => parseRecords(await read(path, query));

/** @param {string} path @param {object | Json} body */
export async function post(path, body = {}) {
  const json = typeof body === "string" ? body : JSON.stringify(body);
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: json };
  return JSON.parse(await request(path, { ...options, signal: AbortSignal.timeout(WRITE_TIMEOUT) }));
}

/** Why the host is without its store, if it is and can say so. @returns {Promise<string | undefined>} */
export async function degraded() {
  try {
    const response = await fetch("healthz", { signal: AbortSignal.timeout(1000) });
    return (await response.json()).degraded;
  } catch {
    return undefined;
  }
}
