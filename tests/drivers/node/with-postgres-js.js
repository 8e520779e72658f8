// Postgres.js, from the package that $PACKAGE names. It has a pool, and prepares and pipelines by itself.

import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { COPY_LINES, COPY_ROWS, main, range, tour, versionOf } from "./scenarios.js";

const { default: postgres } = await import(process.env.PACKAGE);

const insert = (sql, id) => sql`insert into items values (${id}, 'name')`;

async function withPool(options, use) {
  const sql = postgres(options);
  await use(sql);
  await sql.end();
}

function expectEverywhere(sql, columns, expected) {
  return tour(async (round) => {
    const query = sql`select pg_backend_pid(), ${round}::int, ${sql.unsafe(columns)}`;
    const [[backend, ...row]] = await query.values();
    assert.deepEqual(row, [round, ...expected]);
    return backend;
  });
}

const scenarios = {
  async prepared(sql) {
    await expectEverywhere(sql, "'first'", ["first"]);
    await expectEverywhere(sql, "'second'", ["second"]);
    await expectEverywhere(sql, "'first'", ["first"]);
  },

  /** More statements than a server keeps, and than version 4 does. Version 3 keeps them all. */
  async eviction(pool) {
    const sql = await pool.reserve();
    await expectEverywhere(sql, "'evicted'", ["evicted"]);
    const rows = await Promise.all(range(1050).map((n) => sql`select ${sql.unsafe(String(n))} as n`));
    assert.deepEqual(
      rows.map(([{ n }]) => n),
      range(1050),
    );
    await expectEverywhere(sql, "'evicted'", ["evicted"]);
    sql.release();
  },

  async transaction_error(sql) {
    const failing = sql.begin(async (sql) => {
      await insert(sql, 1);
      await insert(sql, 1);
    });
    await assert.rejects(failing, { code: "23505" });
    await sql.begin(async (sql) => {
      await insert(sql, 1);
      await assert.rejects(
        sql.savepoint((sql) => insert(sql, 1)),
        { code: "23505" },
      );
      await insert(sql, 2);
    });
    await expectEverywhere(sql, "count(*)::int from items", [2]);
  },

  async pipeline(sql) {
    await sql.begin((sql) => range(200).map((id) => insert(sql, id)));
    const ids = range(400).map((n) => (n % 50 === 0 ? 0 : n + 200));
    const results = await Promise.allSettled(ids.map((id) => insert(sql, id)));
    const outcomes = results.map(({ value, reason }) => value?.count ?? reason.code);
    assert.deepEqual(
      outcomes,
      ids.map((id) => (id === 0 ? "23505" : 1)),
    );
    await expectEverywhere(sql, "count(*)::int from items", [592]);
  },

  async cursor(sql) {
    await tour(async () => {
      const rows = [];
      for await (const some of sql`select pg_backend_pid(), generate_series(0, ${24}::int) as n`.cursor(10)) {
        rows.push(...some);
      }
      assert.deepEqual(
        rows.map(({ n }) => n),
        range(25),
      );
      return rows[0].pg_backend_pid;
    });
  },

  async copy(sql) {
    await pipeline(Readable.from(COPY_LINES), await sql`copy items from stdin`.writable());
    // Under 16 KiB: past that, version 3 can leave its socket paused for good, with no pooler too.
    const output = await sql`copy (select * from items order by id limit 1000) to stdout`.readable();
    assert.equal(await text(output), COPY_LINES.slice(0, 1000).join(""));
    await expectEverywhere(sql, "count(*)::int from items", [COPY_ROWS]);
  },

  async cancel(sql) {
    const query = sql`select sleep_until_cancelled()`.execute();
    await withPool({}, (other) => other`select wait_for_sleeper()`);
    query.cancel();
    await assert.rejects(query, { code: "57014" });
    await expectEverywhere(sql, "'alive'", ["alive"]);
  },

  async startup_parameters(plain) {
    const connection = { application_name: "shop", work_mem: "7MB" };
    await withPool({ connection }, (sql) => expectEverywhere(sql, "settings()", ["shop 7MB"]));
    await expectEverywhere(plain, "settings()", ["postgres.js 4MB"]);
  },

  /** The driver prepares again by itself. */
  async migration(sql) {
    await insert(sql, 1);
    await expectEverywhere(sql, "* from items", [1, "name"]);
    await withPool({}, (other) => other`call migrate()`);
    await expectEverywhere(sql, "* from items", [1, "name", 7]);
  },
};

await main(`postgres.js ${versionOf(process.env.PACKAGE)}`, scenarios, withPool);
