"""psycopg 3. It begins a transaction by itself, prepares after five runs and keeps 100 statements."""

from concurrent.futures import ThreadPoolExecutor

import psycopg

from scenarios import ROWS, WARM_UP, Tour, expect, fails_with, main, scenario

INSERT = "insert into items values (%s, %s)"


def fetch(connection, sql, *values):
    rows = connection.execute(sql, values).fetchall()
    connection.commit()
    return rows


def expect_everywhere(connection, columns, expected):
    tour = Tour()
    for number in tour:
        [(backend, echo, *row)] = fetch(connection, f"select pg_backend_pid(), %s::int, {columns}", number)
        expect([echo, *row], [number, *expected])
        tour.visit(backend)


def is_prepared(connection, sql):
    """Whether the driver runs `sql` as a named statement."""
    connection.execute(sql)
    return fetch(connection, "select from pg_prepared_statements where statement = %s", sql) != []


@scenario
def prepared(connection):
    expect_everywhere(connection, "'first'", ["first"])
    expect_everywhere(connection, "'second'", ["second"])
    expect_everywhere(connection, "'first'", ["first"])
    for _ in range(WARM_UP):
        fetch(connection, "select 'named'")
    expect(is_prepared(connection, "select 'named'"), True)


@scenario
def eviction(connection):
    expect_everywhere(connection, "'evicted'", ["evicted"])
    for number in range(connection.prepared_max + 20):
        for _ in range(connection.prepare_threshold + 1):
            expect(connection.execute(f"select {number}").fetchall(), [(number,)])
        connection.commit()
    expect_everywhere(connection, "'evicted'", ["evicted"])


@scenario
def transaction_error(connection):
    expect_everywhere(connection, "count(*) from items", [0])
    connection.execute(INSERT, ROWS[0])
    with fails_with("23505"):
        connection.execute(INSERT, ROWS[0])
    with fails_with("25P02"):
        connection.execute("select 1")
    connection.rollback()
    expect_everywhere(connection, "count(*) from items", [0])

    with connection.transaction():
        connection.execute(INSERT, ROWS[0])
        with fails_with("23505"), connection.transaction():
            connection.execute(INSERT, ROWS[0])
        connection.execute(INSERT, ROWS[1])
    expect_everywhere(connection, "count(*) from items", [2])


@scenario
def pipeline(connection):
    connection.cursor().executemany(INSERT, ROWS[:1000])
    connection.commit()
    with fails_with("23505"):
        connection.cursor().executemany(INSERT, ROWS[990:1010][::-1])
    connection.rollback()

    cursors = []
    with connection.pipeline():
        for number in range(30):
            cursors.append(connection.execute("select name from items where id = %s", [number]))
            connection.commit()
    expect([cursor.fetchone()[0] for cursor in cursors], [name for _, name in ROWS[:30]])
    expect_everywhere(connection, "count(*) from items", [1000])


@scenario
def cursor(connection):
    with connection.cursor("numbers") as numbers:
        expect(list(numbers.execute("select generate_series(1, 500)")), [(n,) for n in range(1, 501)])
    connection.commit()
    expect_everywhere(connection, "count(*) from pg_cursors where name = 'numbers'", [0])


@scenario
def copy(connection):
    def load():
        with connection.cursor().copy("copy items from stdin") as stream:
            for row in ROWS:
                stream.write_row(row)
        connection.commit()

    load()
    with fails_with("23505"):
        load()
    connection.rollback()
    with connection.cursor().copy("copy (select * from items order by id) to stdout") as stream:
        stream.set_types(["int4", "text"])
        expect(list(stream.rows()), ROWS)


@scenario
def cancel(connection):
    def cancel_sleeper():
        with psycopg.connect() as other:
            other.execute("select wait_for_sleeper()")
        connection.cancel_safe()

    with ThreadPoolExecutor() as threads:
        cancelling = threads.submit(cancel_sleeper)
        with fails_with("57014"):
            connection.execute("select sleep_until_cancelled()")
        cancelling.result()
    connection.rollback()
    expect_everywhere(connection, "'alive'", ["alive"])


@scenario
def startup_parameters(plain):
    with psycopg.connect(application_name="shop", options="-c work_mem=7MB") as connection:
        expect_everywhere(connection, "settings()", ["shop 7MB"])
        connection.execute("reset all")
        expect_everywhere(connection, "settings()", ["shop 7MB"])
    expect_everywhere(plain, "settings()", [" 4MB"])


@scenario
def migration(connection):
    connection.execute(INSERT, ROWS[0])
    expect_everywhere(connection, "* from items", ROWS[0])
    with psycopg.connect() as other:
        other.execute("call migrate()")
        expect_everywhere(other, "* from items", [*ROWS[0], 7])
    with fails_with("0A000"):
        fetch(connection, "select pg_backend_pid(), %s::int, * from items", 1)
    # This makes the driver forget its statements.
    connection.rollback()
    expect_everywhere(connection, "* from items", [*ROWS[0], 7])


@scenario
def console(_connection):
    with psycopg.connect(dbname="pgbouncer", autocommit=True) as console:
        for binary in [False, True] * WARM_UP:
            expect([row[0] for row in console.execute("show workers", binary=binary)], [0, 1])
            totals = dict(console.execute("show totals", binary=binary).fetchall())
            expect(totals["total_client_login_count"] >= 2, True)
        with fails_with("08P01"):
            console.execute("pause")


def run(play):
    with psycopg.connect() as connection:
        play(connection)


main(f"psycopg {psycopg.__version__} (libpq {psycopg.pq.version() // 10000})", run)
