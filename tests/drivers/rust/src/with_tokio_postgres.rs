//! tokio-postgres. It prepares each query in a batch of its own, and closes it when it is dropped.

use std::env;
use std::io::Cursor;
use std::pin::pin;

use futures_util::future::{join, join_all};
use futures_util::{SinkExt, TryStreamExt};
use tokio_postgres::{Client, Config, Error, NoTls};

use crate::{Outcome, copy_lines, scenarios, tour};

const INSERT: &str = "insert into items values ($1, 'name')";
const COUNT: &str = "select count(*) from items";

scenarios!(
    prepared,
    eviction,
    transaction_error,
    pipeline,
    cursor,
    copy,
    cancel,
    startup_parameters,
    migration,
    console
);

async fn prepared(client: &mut Client) -> Outcome {
    expect_everywhere(client, "select 'first'", "first").await?;
    tour(async |round| {
        let row = client.query_one("select pg_backend_pid(), $1::int * 2", &[&round]).await?;
        assert_eq!(row.get::<_, i32>(1), round * 2);
        Ok(row.get(0))
    })
    .await
}

/// More statements than a server keeps.
async fn eviction(client: &mut Client) -> Outcome {
    let transaction = client.transaction().await?;
    let mut statements = Vec::new();
    for number in 0..250 {
        statements.push(transaction.prepare(&format!("select {number}")).await?);
    }
    transaction.commit().await?;
    for (number, statement) in (0..).zip(statements) {
        assert_eq!(client.query_one(&statement, &[]).await?.get::<_, i32>(0), number);
    }
    Ok(())
}

async fn transaction_error(client: &mut Client) -> Outcome {
    let insert = client.prepare(INSERT).await?;
    let transaction = client.transaction().await?;
    transaction.execute(&insert, &[&1]).await?;
    assert_eq!(code(transaction.execute(&insert, &[&1]).await), "23505");
    assert_eq!(code(transaction.execute(&insert, &[&2]).await), "25P02");
    // This sends a ROLLBACK and does not wait for it.
    drop(transaction);

    let mut transaction = client.transaction().await?;
    transaction.execute(&insert, &[&1]).await?;
    assert_eq!(code(transaction.savepoint("before").await?.execute(&insert, &[&1]).await), "23505");
    transaction.execute(&insert, &[&2]).await?;
    transaction.commit().await?;
    expect_everywhere(client, COUNT, "2").await
}

async fn pipeline(client: &mut Client) -> Outcome {
    let client = &*client;
    let insert = &client.prepare(INSERT).await?;
    client.execute(insert, &[&0]).await?;
    let ids = (1..=500).map(|id| if id % 50 == 0 { 0 } else { id });
    let results = join_all(ids.clone().map(|id| async move { client.execute(insert, &[&id]).await })).await;
    for (id, result) in ids.zip(results) {
        match id {
            0 => assert_eq!(code(result), "23505"),
            _ => assert_eq!(result?, 1),
        }
    }
    // Each of these prepares, runs and closes a statement of its own.
    let rows = join_all((0..100).map(|n| async move { client.query_one(&format!("select {n}"), &[]).await }));
    for (number, row) in (0..).zip(rows.await) {
        assert_eq!(row?.get::<_, i32>(0), number);
    }
    expect_everywhere(client, COUNT, "491").await
}

async fn cursor(client: &mut Client) -> Outcome {
    let statement = client.prepare("select pg_backend_pid(), generate_series(1, 15)").await?;
    tour(async |_| {
        let transaction = client.transaction().await?;
        let portal = transaction.bind(&statement, &[]).await?;
        let mut rows = transaction.query_portal(&portal, 10).await?;
        assert_eq!(rows.len(), 10);
        rows.extend(transaction.query_portal(&portal, 10).await?);
        transaction.commit().await?;
        assert!(rows.iter().map(|row| row.get::<_, i32>(1)).eq(1..=15));
        Ok(rows[0].get(0))
    })
    .await
}

async fn copy(client: &mut Client) -> Outcome {
    let load = async || {
        let mut sink = pin!(client.copy_in("copy items from stdin").await?);
        sink.send(Cursor::new(copy_lines())).await?;
        sink.finish().await
    };
    assert_eq!(load().await?, 5000);
    assert_eq!(code(load().await), "23505");
    let output = client.copy_out("copy (select * from items order by id) to stdout").await?;
    assert_eq!(output.try_collect::<Vec<_>>().await?.concat(), copy_lines().as_bytes());
    Ok(())
}

async fn cancel(client: &mut Client) -> Outcome {
    let other = connect().await?;
    let cancelling = async {
        other.execute("select wait_for_sleeper()", &[]).await?;
        client.cancel_token().cancel_query(NoTls).await
    };
    let (slept, cancelled) = join(client.execute("select sleep_until_cancelled()", &[]), cancelling).await;
    cancelled?;
    assert_eq!(code(slept), "57014");
    expect_everywhere(client, "select 'alive'", "alive").await
}

async fn startup_parameters(plain: &mut Client) -> Outcome {
    let client = connect_with(Config::new().application_name("shop").options("-c work_mem=7MB")).await?;
    expect_everywhere(&client, "select settings()", "shop 7MB").await?;
    expect_everywhere(plain, "select settings()", " 4MB").await
}

async fn migration(client: &mut Client) -> Outcome {
    let sql = "select pg_backend_pid(), * from items";
    let expect_columns = async |statement, count| {
        tour(async |_| {
            let row = client.query_one(statement, &[]).await?;
            assert_eq!((row.len(), row.get(2)), (count, "name"));
            Ok(row.get(0))
        })
        .await
    };
    client.execute(INSERT, &[&1]).await?;
    let old = client.prepare(sql).await?;
    expect_columns(&old, 3).await?;
    connect().await?.batch_execute("call migrate()").await?;
    let new = client.prepare(sql).await?;
    expect_columns(&new, 4).await?;
    for _ in 0..10 {
        assert_eq!(code(client.query(&old, &[]).await), "0A000");
    }
    Ok(())
}

async fn console(_: &mut Client) -> Outcome {
    let console = connect_with(Config::new().dbname("pgbouncer")).await?;
    let workers = console.query("show workers", &[]).await?;
    assert_eq!(workers.iter().map(|row| row.get("worker")).collect::<Vec<i32>>(), [0, 1]);
    assert!(workers[0].get::<_, i64>("total_xact_count") >= 0);
    assert_eq!(code(console.execute("pause", &[]).await), "08P01");
    Ok(())
}

async fn connect() -> Outcome<Client> {
    connect_with(&mut Config::new()).await
}

async fn connect_with(config: &mut Config) -> Outcome<Client> {
    config.host(env::var("PGHOST")?).port(env::var("PGPORT")?.parse()?);
    if config.get_dbname().is_none() {
        config.dbname(env::var("PGDATABASE")?);
    }
    config.user(env::var("PGUSER")?).password(env::var("PGPASSWORD")?);
    let (client, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

async fn expect_everywhere(client: &Client, query: &str, expected: &str) -> Outcome {
    let statement = client.prepare(&format!("select pg_backend_pid(), $1::int, ({query})::text")).await?;
    tour(async |round| {
        let row = client.query_one(&statement, &[&round]).await?;
        assert_eq!((row.get(1), row.get(2)), (round, expected));
        Ok(row.get(0))
    })
    .await
}

#[track_caller]
fn code<T>(result: Result<T, Error>) -> String {
    let Err(error) = result else { panic!("expected an error") };
    error.code().map_or_else(|| format!("{error:?}"), |code| code.code().to_owned())
}
