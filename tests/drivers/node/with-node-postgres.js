// node-postgres. It prepares the queries that have a name, and never closes them.

import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import pg from "pg";
import copyStreams from "pg-copy-streams";
import Cursor from "pg-cursor";
import { COPY_LINES, main, range, tour, versionOf } from "./scenarios.js";

const COUNT = "count(*)::int from items";

const insert = (id) => ({ name: "s5", text: "insert into items values ($1, 'name')", values: [id] });

async function withClient(options, use) {
  const client = new pg.Client(options);
  await client.connect();
  await use(client);
  await client.end();
}

function expectEverywhere(client, name, columns, expected) {
  return tour(async (round) => {
    const text = `select pg_backend_pid(), $1::int, ${columns}`;
    const { rows } = await client.query({ name, text, values: [round], rowMode: "array" });
    const [[backend, ...row]] = rows;
    assert.deepEqual(row, [round, ...expected]);
    return backend;
  });
}

const scenarios = {
  async prepared(client) {
    await expectEverywhere(client, "s0", "'first'", ["first"]);
    await expectEverywhere(client, "s1", "'second'", ["second"]);
    await expectEverywhere(client, undefined, "'unnamed'", ["unnamed"]);
    await expectEverywhere(client, "s0", "'first'", ["first"]);
  },

  /** More statements than a server keeps. */
  async eviction(client) {
    await expectEverywhere(client, "s0", "'evicted'", ["evicted"]);
    await client.query("begin");
    for (const n of [...range(250), ...range(250)]) {
      const { rows } = await client.query({ name: `many${n}`, text: `select ${n} as n` });
      assert.deepEqual(rows, [{ n }]);
    }
    await client.query("commit");
    await expectEverywhere(client, "s0", "'evicted'", ["evicted"]);
  },

  async transaction_error(client) {
    await client.query("begin");
    await client.query(insert(1));
    await assert.rejects(client.query(insert(1)), { code: "23505" });
    await assert.rejects(client.query(insert(2)), { code: "25P02" });
    await client.query("rollback");
    await client.query(insert(3));
    await expectEverywhere(client, "s0", COUNT, [1]);
  },

  /** The one scenario with an option, since the driver pipelines only when asked. */
  async pipeline(client) {
    await withClient({ pipeline: true }, async (pipelined) => {
      const ids = [...range(100), 0, ...range(100).map((id) => id + 100)];
      const results = await Promise.allSettled(ids.map((id) => pipelined.query(insert(id))));
      const outcomes = results.map(({ value, reason }) => value?.rowCount ?? reason.code);
      assert.deepEqual(outcomes, [...Array(100).fill(1), "23505", ...Array(100).fill(1)]);
    });
    await expectEverywhere(client, "s0", COUNT, [200]);
  },

  async cursor(client) {
    await tour(async () => {
      const cursor = client.query(new Cursor("select pg_backend_pid(), generate_series(0, $1) as n", [99]));
      const rows = [...(await cursor.read(10)), ...(await cursor.read(10))];
      await cursor.close();
      assert.deepEqual(
        rows.map(({ n }) => n),
        range(20),
      );
      return rows[0].pg_backend_pid;
    });
    const failing = client.query(new Cursor("select 1 / (15 - generate_series(1, 20))"));
    assert.equal((await failing.read(10)).length, 10);
    await assert.rejects(failing.read(10), { code: "22012" });
    await expectEverywhere(client, "s0", "'alive'", ["alive"]);
  },

  async copy(client) {
    const load = () =>
      pipeline(Readable.from(COPY_LINES), client.query(copyStreams.from("copy items from stdin")));
    await load();
    await assert.rejects(load(), { code: "23505" });
    const output = client.query(copyStreams.to("copy (select * from items order by id) to stdout"));
    assert.equal(await text(output), COPY_LINES.join(""));
  },

  async cancel(client) {
    const query = client.query(new pg.Query("select sleep_until_cancelled()"));
    const outcome = new Promise((resolve, reject) => query.on("end", resolve).on("error", reject));
    await withClient({}, (other) => other.query("select wait_for_sleeper()"));
    new pg.Client().cancel(client, query);
    await assert.rejects(outcome, { code: "57014" });
    await expectEverywhere(client, "s0", "'alive'", ["alive"]);
  },

  async startup_parameters(plain) {
    const options = { application_name: "shop", options: "-c work_mem=7MB", statement_timeout: 50_000 };
    const columns = "settings(), current_setting('statement_timeout')";
    await withClient(options, (client) => expectEverywhere(client, "s0", columns, ["shop 7MB", "50s"]));
    await expectEverywhere(plain, "s0", columns, [" 4MB", "0"]);
  },

  async pool() {
    const pool = new pg.Pool();
    await Promise.all(range(12).map((n) => expectEverywhere(pool, `s${n}`, n, [n])));
    await pool.end();
  },

  /** The driver never prepares a name again, so it takes a new name or a new connection. */
  async migration(client) {
    await client.query(insert(1));
    await expectEverywhere(client, "s0", "* from items", [1, "name"]);
    await withClient({}, async (other) => {
      await other.query("call migrate()");
      await expectEverywhere(other, "s0", "* from items", [1, "name", 7]);
    });
    await assert.rejects(expectEverywhere(client, "s0", "* from items", []), { code: "0A000" });
    await expectEverywhere(client, "s1", "* from items", [1, "name", 7]);
  },

  console: () =>
    withClient({ database: "pgbouncer" }, async (admin) => {
      for (const name of [undefined, "s0", "s0"]) {
        const { rows } = await admin.query({ name, text: "show workers" });
        const workers = rows.map((row) => row.worker);
        assert.deepEqual(workers, [0, 1]);
      }
    }),
};

await main(`node-postgres ${versionOf("pg")}`, scenarios, withClient);
