// Commands in the application's own PostgreSQL transaction, through whichever library has opened it.

"use strict";

/** @import * as Api from "./api.js" */

const { Producer } = require("./commands.js");
const { parse } = require("./json.js");
const { seal } = require("./sealing.js");

/** @typedef {(text: string, values: (string | null)[]) => PromiseLike<any>} Query */

/**
 * Each library is known by its shape, so that the package depends on none. Its pool would commit each statement by
 * itself, and is refused.
 * @type {{ is(it: any): boolean, isPool(it: any): boolean, fix: string, query(it: any): Query }[]}
 */
const LIBRARIES = [
  {
    is: (it) => typeof it.$queryRawUnsafe === "function",
    isPool: (it) => typeof it.$connect === "function",
    fix: "give the `tx` of Prisma's `$transaction(async (tx) => ...)`",
    query: (it) => (text, values) => it.$queryRawUnsafe(text, ...values),
  },
  {
    is: (it) => typeof it.executeQuery === "function",
    isPool: (it) => !it.isTransaction,
    fix: "give the `trx` of Kysely's `transaction().execute(async (trx) => ...)`",
    query: (it) => (sql, parameters) =>
      it.executeQuery({ sql, parameters, query: { kind: "RawNode", sqlFragments: [sql], parameters: [] }, queryId: { queryId: "workrole" } }),
  },
  {
    is: (it) => typeof it._?.session?.prepareQuery === "function",
    isPool: (it) => typeof it.rollback !== "function",
    fix: "give the `tx` of Drizzle's `transaction(async (tx) => ...)`",
    query: (it) => (sql, params) => it._.session.prepareQuery({ sql, params }, undefined, undefined, false).execute(),
  },
  {
    is: (it) => typeof it.unsafe === "function",
    isPool: (it) => typeof it.savepoint !== "function" && typeof it.release !== "function",
    fix: "give the `sql` of postgres.js's `begin(async (sql) => ...)`",
    query: (it) => (text, values) => it.unsafe(text, values),
  },
  {
    is: (it) => typeof it.query === "function",
    isPool: (it) => "totalCount" in it,
    fix: "give the client of `pool.connect()`",
    query: (it) => (text, values) => it.query(text, values),
  },
];

/** @param {Api.Connection} connection @returns {Query} */
function queryOf(connection) {
  const library = connection && LIBRARIES.find(({ is }) => is(connection));
  if (!library) throw new TypeError("this is no transaction; give one of node-postgres, postgres.js, Drizzle, Kysely or Prisma");
  if (library.isPool(connection)) throw new TypeError(`a pool has no transaction; ${library.fix}`);
  return library.query(connection);
}

/**
 * Gives a function that calls one of the store's, in the connection's transaction. With `ifPlain` it does nothing in an
 * encrypted store, and gives `undefined`.
 * @param {Api.Connection} connection @param {string} [schema]
 * @returns {(call: string, ...values: (string | null)[]) => Promise<any>}
 */
function functionsOf(connection, schema = "workrole", ifPlain = false) {
  if (typeof schema !== "string" || !/^(?!pg_)[a-z0-9_]{1,63}$/.test(schema)) {
    const rule = "use 1 to 63 lower-case letters, digits and `_`, and do not start with `pg_`";
    throw new TypeError(`${JSON.stringify(schema)} is not a schema's name; ${rule}`);
  }
  const query = queryOf(connection);
  const condition = ifPlain ? ` WHERE "${schema}".encryption_keys() IS NULL` : "";
  // Only text goes in and out, since each library has its own ideas of JSON, of a bigint and of void.
  return async (call, ...values) => {
    const result = await query(`SELECT to_json(given)::text AS answer FROM "${schema}".${call} AS given${condition}`, values);
    const [row] = result.rows ?? result;
    return row && parse(row.answer ?? "null");
  };
}

/** The schemas that had no keys when they were last asked. A command for one skips that round trip. @type {Set<string>} */
const unencrypted = new Set();

/** @type {typeof Api.transaction} */
const transaction = (connection, { schema = "workrole", config } = {}) => {
  const call = functionsOf(connection, schema);
  const callIfPlain = functionsOf(connection, schema, true);

  /** @param {import("./commands.js").Command} command */
  async function send(command) {
    const secrets = command.secrets();
    if (!secrets) return call(...command.sql());
    const answer = unencrypted.has(schema) ? await callIfPlain(...command.sql()) : undefined;
    if (answer !== undefined) return answer;
    const keys = await call("encryption_keys()");
    if (keys) unencrypted.delete(schema);
    else unencrypted.add(schema);
    return call(...command.sql(keys ? await seal(secrets, keys, config) : undefined));
  }

  return new Producer(async (command) => {
    const answer = await send(command);
    return typeof answer === "number" ? { id: answer } : answer;
  });
};

module.exports = { functionsOf, queryOf, transaction };
