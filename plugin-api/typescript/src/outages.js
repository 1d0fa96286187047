// A workflow opens a step's transaction outside that step, where an error would fail the instance.

"use strict";

const { Unavailable } = require("./errors.js");

const CODES = new Set([
  // Node's
  "ECONNREFUSED", "ECONNRESET", "EPIPE", "ETIMEDOUT", "EHOSTUNREACH", "ENETUNREACH",
  // postgres.js's
  "CONNECTION_CLOSED", "CONNECTION_DESTROYED", "CONNECT_TIMEOUT",
  // Prisma's, and those of its adapters
  "P1000", "P1001", "P1002", "P1008", "P1017", "P2024", "P2028", "P2037",
  "ConnectionClosed", "DatabaseNotReachable", "SocketTimeout",
]);
/** The connection, the login, the server's resources, and a shutdown. */
const SQLSTATES = /^(08|28|53|57)[0-9A-Z]{3}$/;
/** node-postgres gives no code for a lost connection or a pool's timeout, so they are known by where they are made. */
const IN_NODE_POSTGRES = /[\\/]node_modules[\\/]pg(-pool)?[\\/]/;

/** Only the libraries' own wrappers are opened: an error that the author makes of it is a decision. @param {any} error @returns {boolean} */
function isOutage(error) {
  if (!error) return false;
  const code = error.code ?? error.errorCode ?? error.originalCode ?? error.kind;
  if (CODES.has(code) || SQLSTATES.test(code) || ["connect", "getaddrinfo"].includes(error.syscall)) return true;
  if (error.name === "DriverAdapterError" || (error.query && error.params && error.cause)) return isOutage(error.cause);
  if (error.meta?.driverAdapterError) return isOutage(error.meta.driverAdapterError);
  const origin = String(error.stack).split("\n").find((line) => line.startsWith("    at "));
  return !code && error.name === "Error" && IN_NODE_POSTGRES.test(origin ?? "");
}

/** For an error which says that a connection is refused or lost. @param {unknown} cause */
const asOutage = (cause) => (isOutage(cause) ? new Unavailable(`a connection has failed outside a step: ${cause}`, { cause }) : undefined);

module.exports = { asOutage };
