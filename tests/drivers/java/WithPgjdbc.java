import java.io.StringReader;
import java.io.StringWriter;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.FutureTask;
import org.postgresql.PGConnection;
import org.postgresql.PGStatement;
import org.postgresql.copy.CopyManager;
import org.postgresql.largeobject.LargeObject;
import org.postgresql.largeobject.LargeObjectManager;
import org.postgresql.util.DriverInfo;

/** pgjdbc. It names a statement at its fifth run, and keeps 256. */
final class WithPgjdbc {
    private static final int WARM_UP = 8;
    private static final String COUNT = "count(*) from items";

    private interface Scenario {
        void play(Connection connection) throws Exception;
    }

    private interface Action {
        void run() throws Exception;
    }

    private interface Step {
        /** Returns the backend that it ran on. */
        Object run(int round) throws Exception;
    }

    private WithPgjdbc() {}

    public static void main(String[] arguments) throws Exception {
        Map<String, Scenario> scenarios = new LinkedHashMap<>();
        scenarios.put("prepared", WithPgjdbc::prepared);
        scenarios.put("eviction", WithPgjdbc::eviction);
        scenarios.put("transaction_error", WithPgjdbc::transactionError);
        scenarios.put("pipeline", WithPgjdbc::pipeline);
        scenarios.put("cursor", WithPgjdbc::cursor);
        scenarios.put("copy", WithPgjdbc::copy);
        scenarios.put("large_objects", WithPgjdbc::largeObjects);
        scenarios.put("cancel", WithPgjdbc::cancel);
        scenarios.put("startup_parameters", WithPgjdbc::startupParameters);
        scenarios.put("migration", WithPgjdbc::migration);
        scenarios.put("console", connection -> console());
        if (arguments.length == 0) {
            // Read at run time: the compiler would copy the constant.
            System.out.println("pgjdbc " + DriverInfo.class.getField("DRIVER_VERSION").get(null));
            scenarios.keySet().forEach(System.out::println);
            return;
        }
        try (Connection connection = connect("")) {
            scenarios.get(arguments[0]).play(connection);
        }
    }

    private static void prepared(Connection connection) throws Exception {
        expectEverywhere(connection, "'first'", "first");
        try (PreparedStatement statement = connection.prepareStatement("select pg_backend_pid(), ? * 2")) {
            tour(round -> {
                statement.setInt(1, round);
                List<Object> row = rows(statement).get(0);
                expect(row.get(1), round * 2);
                return row.get(0);
            });
            expect(statement.unwrap(PGStatement.class).isUseServerPrepare(), true);
        }
        expectEverywhere(connection, "'first'", "first");
    }

    private static void eviction(Connection connection) throws Exception {
        expectEverywhere(connection, "'evicted'", "evicted");
        connection.setAutoCommit(false);
        for (int number = 0; number < 280; number++) {
            for (int run = 0; run < 6; run++) {
                expect(fetch(connection, "select " + number), List.of(number));
            }
            connection.commit();
        }
        connection.setAutoCommit(true);
        expectEverywhere(connection, "'evicted'", "evicted");
    }

    private static void transactionError(Connection connection) throws Exception {
        connection.setAutoCommit(false);
        for (int round = 0; round < WARM_UP; round++) {
            insert(connection, 0, 1);
            expectError("23505", () -> insert(connection, 0, 1));
            expectError("25P02", () -> insert(connection, 1, 2));
            connection.rollback();
        }
        insert(connection, 0, 1);
        Savepoint savepoint = connection.setSavepoint();
        expectError("23505", () -> insert(connection, 0, 1));
        connection.rollback(savepoint);
        insert(connection, 1, 2);
        connection.setAutoCommit(true);
        expectEverywhere(connection, COUNT, 2L);
    }

    private static void pipeline(Connection connection) throws Exception {
        insert(connection, 0, 2000);
        expectError("23505", () -> insert(connection, -10, 10));
        insert(connection, 2000, 3000);
        expectEverywhere(connection, COUNT, 3000L);
    }

    private static void cursor(Connection connection) throws Exception {
        connection.setAutoCommit(false);
        String sql = "select pg_backend_pid(), generate_series(1, 25)";
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            statement.setFetchSize(10);
            tour(round -> {
                List<List<Object>> rows = rows(statement);
                connection.commit();
                expect(List.of(rows.size(), rows.get(24).get(1)), List.of(25, 25));
                return rows.get(0).get(0);
            });
        }
    }

    private static void copy(Connection connection) throws Exception {
        StringBuilder lines = new StringBuilder();
        for (int id = 0; id < 5000; id++) {
            lines.append(id).append("\tname\n");
        }
        CopyManager copies = connection.unwrap(PGConnection.class).getCopyAPI();
        Action load = () -> copies.copyIn("copy items from stdin", new StringReader(lines.toString()));
        load.run();
        expectError("23505", load);
        StringWriter output = new StringWriter();
        copies.copyOut("copy (select * from items order by id) to stdout", output);
        expect(output.toString(), lines.toString());
    }

    /** These go through FunctionCall. */
    private static void largeObjects(Connection connection) throws Exception {
        byte[] content = new byte[100_000];
        new Random(1).nextBytes(content);
        connection.setAutoCommit(false);
        LargeObjectManager objects = connection.unwrap(PGConnection.class).getLargeObjectAPI();
        long oid = objects.createLO();
        try (LargeObject object = objects.open(oid)) {
            object.write(content);
        }
        connection.commit();
        tour(round -> {
            try (LargeObject object = objects.open(oid)) {
                expect(Arrays.equals(object.read(content.length + 1), content), true);
            }
            Object backend = fetch(connection, "select pg_backend_pid()");
            connection.commit();
            return backend;
        });
        expectError("42704", () -> objects.open(oid + 1));
        connection.rollback();
        expect(fetch(connection, "select 'alive'"), List.of("alive"));
    }

    private static void cancel(Connection connection) throws Exception {
        try (Connection other = connect(""); Statement statement = connection.createStatement()) {
            FutureTask<Void> cancelling = new FutureTask<>(() -> {
                fetch(other, "select wait_for_sleeper()");
                statement.cancel();
                return null;
            });
            new Thread(cancelling).start();
            expectError("57014", () -> statement.execute("select sleep_until_cancelled()"));
            cancelling.get();
        }
        expectEverywhere(connection, "'alive'", "alive");
    }

    private static void startupParameters(Connection plain) throws Exception {
        String options = "?ApplicationName=shop&currentSchema=shop,public&options=-c%20work_mem=7MB";
        String columns = "settings(), current_setting('search_path')";
        try (Connection connection = connect(options)) {
            expectEverywhere(connection, columns, "shop 7MB", "shop,public");
        }
        expectEverywhere(plain, columns, "PostgreSQL JDBC Driver 4MB", "\"$user\", public");
    }

    /** Outside a transaction the driver prepares again by itself. */
    private static void migration(Connection connection) throws Exception {
        insert(connection, 1, 2);
        expectEverywhere(connection, "* from items", 1, "name");
        try (Connection other = connect(""); Statement statement = other.createStatement()) {
            expectEverywhere(other, "* from items", 1, "name");
            statement.execute("call migrate()");
            other.setAutoCommit(false);
            expectError("0A000", () -> expectEverywhere(other, "* from items"));
            other.rollback();
            other.setAutoCommit(true);
            expectEverywhere(other, "* from items", 1, "name", 7);
        }
        expectEverywhere(connection, "* from items", 1, "name", 7);
    }

    /** Once it has named a statement, the driver asks for numbers in binary. */
    private static void console() throws Exception {
        try (Connection console = connect("pgbouncer", "");
                PreparedStatement workers = console.prepareStatement("show workers");
                PreparedStatement totals = console.prepareStatement("show totals")) {
            for (int round = 0; round < WARM_UP; round++) {
                expect(rows(workers).get(1).get(0), 1);
                totals.setMaxRows(12);
                List<List<Object>> rows = rows(totals);
                expect(rows.size(), 12);
                expect(((Number) rows.get(11).get(1)).intValue() >= 2, true);
            }
            expect(console.isValid(0), true);
        }
    }

    private static Connection connect(String options) throws SQLException {
        return connect(System.getenv("PGDATABASE"), options);
    }

    private static Connection connect(String database, String options) throws SQLException {
        Map<String, String> env = System.getenv();
        String place = env.get("PGHOST") + ":" + env.get("PGPORT") + "/" + database;
        return DriverManager.getConnection(
            "jdbc:postgresql://" + place + options, env.get("PGUSER"), env.get("PGPASSWORD"));
    }

    /** Inserts a range of ids as one batch. */
    private static void insert(Connection connection, int first, int end) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement("insert into items values (?, 'name')")) {
            for (int id = first; id < end; id++) {
                statement.setInt(1, id);
                statement.addBatch();
            }
            expect(Arrays.stream(statement.executeBatch()).sum(), end - first);
        }
    }

    /** The first row. */
    private static List<Object> fetch(Connection connection, String sql, Object... values) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int index = 0; index < values.length; index++) {
                statement.setObject(index + 1, values[index]);
            }
            return rows(statement).get(0);
        }
    }

    private static List<List<Object>> rows(PreparedStatement statement) throws SQLException {
        List<List<Object>> rows = new ArrayList<>();
        try (ResultSet results = statement.executeQuery()) {
            while (results.next()) {
                List<Object> row = new ArrayList<>();
                for (int column = 1; column <= results.getMetaData().getColumnCount(); column++) {
                    row.add(results.getObject(column));
                }
                rows.add(row);
            }
        }
        return rows;
    }

    /** Repeats a step until it has run on every backend after the warm-up. */
    private static void tour(Step step) throws Exception {
        Set<Object> backends = new HashSet<>();
        for (int round = 1; backends.size() < Integer.parseInt(System.getenv("BACKENDS")); round++) {
            Object backend = step.run(round);
            if (round > WARM_UP) {
                backends.add(backend);
            }
        }
    }

    private static void expectEverywhere(Connection connection, String columns, Object... expected)
            throws Exception {
        tour(round -> {
            List<Object> row = fetch(connection, "select pg_backend_pid(), ?, " + columns, round);
            expect(row.get(1), round);
            expect(row.subList(2, row.size()), List.of(expected));
            return row.get(0);
        });
    }

    private static void expect(Object actual, Object expected) {
        if (!expected.equals(actual)) {
            throw new AssertionError("expected " + expected + ", got " + actual);
        }
    }

    private static void expectError(String sqlstate, Action action) throws Exception {
        try {
            action.run();
        } catch (SQLException error) {
            if (sqlstate.equals(error.getSQLState())) {
                return;
            }
            throw error;
        }
        throw new AssertionError("expected the error " + sqlstate);
    }
}
