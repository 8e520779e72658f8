"""asyncpg. It prepares every query at once and keeps 100 statements."""

import asyncio
import io

import asyncpg

from scenarios import ROWS, Tour, expect, fails_with, main, scenario

INSERT = "insert into items values ($1, $2)"
SETTINGS = {"application_name": "shop", "work_mem": "7MB"}


async def expect_everywhere(connection, columns, expected):
    tour = Tour()
    for number in tour:
        backend, *row = await connection.fetchrow(f"select pg_backend_pid(), $1::int, {columns}", number)
        expect(row, [number, *expected])
        tour.visit(backend)


@scenario
async def prepared(connection):
    statement = await connection.prepare("select pg_backend_pid(), $1::int * 2")
    await expect_everywhere(connection, "'cached'", ["cached"])
    tour = Tour()
    for number in tour:
        backend, double = await statement.fetchrow(number)
        expect(double, number * 2)
        tour.visit(backend)


@scenario
async def eviction(connection):
    await expect_everywhere(connection, "'evicted'", ["evicted"])
    for number in range(120):
        expect(await connection.fetchval(f"select {number}"), number)
    await expect_everywhere(connection, "'evicted'", ["evicted"])


@scenario
async def custom_types(connection):
    """The driver looks these up between its Parse and its Bind."""
    await connection.execute("create type mood as enum ('sad', 'glad')")
    await expect_everywhere(connection, "array['glad'::mood], row(1, 'a')::items", [["glad"], (1, "a")])


@scenario
async def transaction_error(connection):
    with fails_with("25P02"):
        async with connection.transaction():
            await connection.execute(INSERT, *ROWS[0])
            with fails_with("23505"):
                await connection.execute(INSERT, *ROWS[0])
            await connection.execute(INSERT, *ROWS[1])
    await expect_everywhere(connection, "count(*) from items", [0])

    async with connection.transaction():
        await connection.execute(INSERT, *ROWS[0])
        with fails_with("23505"):
            async with connection.transaction():
                await connection.execute(INSERT, *ROWS[0])
        await connection.execute(INSERT, *ROWS[1])
    await expect_everywhere(connection, "count(*) from items", [2])


@scenario
async def pipeline(connection):
    await connection.executemany(INSERT, ROWS[:3000])
    with fails_with("23505"):
        await connection.executemany(INSERT, ROWS[::-1])
    await expect_everywhere(connection, "count(*) from items", [3000])


@scenario
async def cursor(connection):
    tour = Tour()
    for _ in tour:
        async with connection.transaction():
            rows = [
                row async for row in connection.cursor("select generate_series(1, 120), pg_backend_pid()")
            ]
        expect([row[0] for row in rows], list(range(1, 121)))
        tour.visit(rows[0][1])


@scenario
async def copy(connection):
    await connection.copy_records_to_table("items", records=ROWS)
    with fails_with("23505"):
        await connection.copy_records_to_table("items", records=ROWS)
    output = io.BytesIO()
    await connection.copy_from_query("select * from items order by id", output=output)
    expect(output.getvalue().decode(), "".join(f"{number}\t{name}\n" for number, name in ROWS))


@scenario
async def cancel(connection):
    other = await asyncpg.connect()
    sleeping = asyncio.create_task(connection.fetch("select sleep_until_cancelled()"))
    await other.execute("select wait_for_sleeper()")
    await other.close()
    sleeping.cancel()
    await asyncio.wait([sleeping])
    expect(sleeping.cancelled(), True)
    # The driver sends nothing more until the server has ended the query.
    await expect_everywhere(connection, "'alive'", ["alive"])


@scenario
async def startup_parameters(plain):
    connection = await asyncpg.connect(server_settings=SETTINGS)
    await expect_everywhere(connection, "settings()", ["shop 7MB"])
    await connection.close()
    await expect_everywhere(plain, "settings()", [" 4MB"])


@scenario
async def pool(_):
    """It sends RESET ALL whenever a connection comes back."""
    async with asyncpg.create_pool(server_settings=SETTINGS) as connections:
        await asyncio.gather(*(expect_everywhere(connections, "settings()", ["shop 7MB"]) for _ in range(12)))


@scenario
async def migration(connection):
    await connection.execute(INSERT, *ROWS[0])
    held = await connection.prepare("select * from items")
    await expect_everywhere(connection, "* from items", ROWS[0])
    other = await asyncpg.connect()
    await other.execute("call migrate()")
    await expect_everywhere(other, "* from items", [*ROWS[0], 7])
    await other.close()
    with fails_with("0A000"):
        await held.fetch()
    # The driver prepares a statement from its cache again by itself.
    await expect_everywhere(connection, "* from items", [*ROWS[0], 7])


@scenario
async def console(_connection):
    console = await asyncpg.connect(database="pgbouncer")
    pools = {row["database"]: row for row in await console.fetch("show pools")}
    expect(pools["pgbouncer"]["cl_active"], 1)
    totals = dict(await console.fetch("show totals"))
    expect(totals["total_client_login_count"] >= 2, True)
    expect(tuple(await console.fetchrow("show state")), ("active", "yes"))
    with fails_with("08P01"):
        await console.fetch("pause")
    expect(len(await console.fetch("show workers")), 2)
    await console.close()


async def run(play):
    connection = await asyncpg.connect()
    await play(connection)
    await connection.close()


main(f"asyncpg {asyncpg.__version__}", lambda play: asyncio.run(run(play)))
