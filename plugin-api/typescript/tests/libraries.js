// For each library: its pool, how it runs a function in a transaction, and how it runs a statement there.

import { PrismaPg } from "@prisma/adapter-pg";
import { drizzle as drizzleOnPg } from "drizzle-orm/node-postgres";
import { drizzle as drizzleOnPostgres } from "drizzle-orm/postgres-js";
import { PrismaClient } from "generated-prisma";
import { CamelCasePlugin, CompiledQuery, Kysely, PostgresDialect } from "kysely";
import pg from "pg";
import postgres from "postgres";

const ofDrizzle = (pool) => ({ pool, begin: (body) => pool.transaction(body), sql: (tx, text) => tx.execute(text), end: () => pool.$client.end() });

export const LIBRARIES = {
  "node-postgres": (connectionString) => {
    const pool = new pg.Pool({ connectionString });
    const begin = async (body) => {
      const client = await pool.connect();
      try {
        await client.query("BEGIN");
        const result = await body(client);
        await client.query("COMMIT");
        return result;
      } catch (error) {
        await client.query("ROLLBACK");
        throw error;
      } finally {
        client.release();
      }
    };
    return { pool, begin, sql: (tx, text) => tx.query(text), end: () => pool.end() };
  },
  "postgres.js": (url) => {
    const pool = postgres(url, { transform: postgres.camel });
    return { pool, begin: (body) => pool.begin(body), sql: (tx, text) => tx.unsafe(text), end: () => pool.end() };
  },
  "drizzle-on-node-postgres": (url) => ofDrizzle(drizzleOnPg(url)),
  "drizzle-on-postgres.js": (url) => ofDrizzle(drizzleOnPostgres(url)),
  kysely: (connectionString) => {
    const pool = new Kysely({ dialect: new PostgresDialect({ pool: new pg.Pool({ connectionString }) }), plugins: [new CamelCasePlugin()] });
    const begin = (body) => pool.transaction().execute(body);
    return { pool, begin, sql: (tx, text) => tx.executeQuery(CompiledQuery.raw(text)), end: () => pool.destroy() };
  },
  prisma: (connectionString) => {
    const pool = new PrismaClient({ adapter: new PrismaPg({ connectionString }) });
    const begin = (body) => pool.$transaction(body, { maxWait: 60_000, timeout: 60_000 });
    return { pool, begin, sql: (tx, text) => tx.$executeRawUnsafe(text), end: () => pool.$disconnect() };
  },
};
