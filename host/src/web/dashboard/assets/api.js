// Requests to the host. Addresses are relative, so a proxy may serve the dashboard under a prefix.

import { parseRecords } from "./json.js";

const READ_TIMEOUT = 30_000;

/** The host answered, and said that the request is at fault. */
export class Refusal extends Error {}

/** `path`, and those of `query` that have a value. @param {string} path @param {Values} query */
export function address(path, query) {
  const given = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value) given.set(name, value);
  return given.size ? `${path}?${given}` : path;
}

/** @param {{name: string, key: string}} instance */
export const instancePath = ({ name, key }) => `workflows/${encodeURIComponent(name)}/${encodeURIComponent(key)}`;

/** @param {string} path @param {RequestInit} options */
async function request(path, options) {
  // A browser would resolve these as folders, and ask for something else.
  if (/\/\.\.?(\/|$)/.test(path)) throw new Refusal('A browser cannot address "." or "..". Use the command line.');
  let response, text;
  try {
    response = await fetch(`api/v1/${path}`, options);
    text = await response.text();
  } catch (cause) {
    throw new Error("The host does not answer.", { cause });
  }
  if (response.status === 401) location.reload();
  if (response.ok) return text || "null";
  const isOurs = response.headers.get("content-type")?.startsWith("application/json");
  const message = (isOurs && JSON.parse(text).error?.message) || `the host answered with status ${response.status}`;
  const Failure = response.status < 500 && response.status !== 429 ? Refusal : Error;
  throw new Failure(`${message[0].toUpperCase()}${message.slice(1)}.`);
}

/** @param {string} path @param {Values} query */
const read = (path, query) => request(address(path, query), { signal: AbortSignal.timeout(READ_TIMEOUT) });

/** @param {string} path */
export const get = async (path) => JSON.parse(await read(path, {}));

/** Gets jobs or instances. @param {string} path @param {Values} query */
export const getRecords = async (path, query = {}) => parseRecords(await read(path, query));

/** @param {string} path @param {object | Json} body */
export async function post(path, body = {}) {
  const json = typeof body === "string" ? body : JSON.stringify(body);
  return JSON.parse(await request(path, { method: "POST", headers: { "content-type": "application/json" }, body: json }));
}
