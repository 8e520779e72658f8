//! sqlx. It prepares each query in a batch of its own and keeps 100. It cannot pipeline or send a cancel.

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use sqlx::postgres::{PgConnectOptions, PgQueryResult};
use sqlx::{
    AssertSqlSafe, Connection, Error, PgConnection, PgPool, Row, query, query_as, query_scalar, raw_sql,
};

use crate::{Outcome, copy_lines, scenarios, tour};

scenarios!(prepared, eviction, transaction_error, copy, startup_parameters, pool, migration);

async fn prepared(connection: &mut PgConnection) -> Outcome {
    for word in ["first", "second", "first"] {
        expect_everywhere(connection, &format!("select '{word}'"), word).await?;
    }
    assert_eq!(connection.cached_statements_size(), 2);
    tour(async |round| {
        let unnamed = query_as("select pg_backend_pid(), $1 * 2").bind(round).persistent(false);
        let (backend, double): (i32, i32) = unnamed.fetch_one(&mut *connection).await?;
        assert_eq!(double, round * 2);
        Ok(backend)
    })
    .await
}

async fn eviction(connection: &mut PgConnection) -> Outcome {
    expect_everywhere(connection, "select 'evicted'", "evicted").await?;
    for number in 0..120 {
        let select = query_scalar::<_, i32>(AssertSqlSafe(format!("select {number}")));
        assert_eq!(select.fetch_one(&mut *connection).await?, number);
    }
    assert_eq!(connection.cached_statements_size(), 100);
    expect_everywhere(connection, "select 'evicted'", "evicted").await
}

async fn transaction_error(connection: &mut PgConnection) -> Outcome {
    let mut transaction = connection.begin().await?;
    insert(&mut transaction, 1).await?;
    assert_eq!(code(insert(&mut transaction, 1).await), "23505");
    assert_eq!(code(insert(&mut transaction, 2).await), "25P02");
    // This puts a ROLLBACK ahead of the next request.
    drop(transaction);

    let mut transaction = connection.begin().await?;
    insert(&mut transaction, 1).await?;
    assert_eq!(code(insert(&mut *transaction.begin().await?, 1).await), "23505");
    insert(&mut transaction, 2).await?;
    transaction.commit().await?;
    expect_everywhere(connection, "select count(*) from items", "2").await
}

async fn copy(connection: &mut PgConnection) -> Outcome {
    let mut load = async || {
        let mut sink = connection.copy_in_raw("copy items from stdin").await?;
        sink.send(copy_lines().as_bytes()).await?;
        sink.finish().await
    };
    assert_eq!(load().await?, 5000);
    assert_eq!(code(load().await), "23505");
    let output = connection.copy_out_raw("copy (select * from items order by id) to stdout").await?;
    assert_eq!(output.try_collect::<Vec<_>>().await?.concat(), copy_lines().as_bytes());
    Ok(())
}

async fn startup_parameters(plain: &mut PgConnection) -> Outcome {
    let options = PgConnectOptions::new().application_name("shop").options([("work_mem", "7MB")]);
    let mut connection = PgConnection::connect_with(&options).await?;
    expect_everywhere(&mut connection, "select settings()", "shop 7MB").await?;
    // The driver asks for this by itself.
    expect_everywhere(plain, "select settings() || ' ' || current_setting('extra_float_digits')", " 4MB 2")
        .await
}

/// It pings with a lone Sync whenever a connection goes out or comes back.
async fn pool(_: &mut PgConnection) -> Outcome {
    let pool = &PgPool::connect_with(PgConnectOptions::new()).await?;
    try_join_all((0..5).map(|task| {
        tour(async move |round| {
            let select = query_as(AssertSqlSafe(format!("select pg_backend_pid(), $1 + {task}")));
            let (backend, sum): (i32, i32) = select.bind(round).fetch_one(pool).await?;
            assert_eq!(sum, round + task);
            Ok(backend)
        })
    }))
    .await?;
    pool.close().await;
    Ok(())
}

/// Outside a transaction the driver prepares again by itself.
async fn migration(connection: &mut PgConnection) -> Outcome {
    const SELECT: &str = "select pg_backend_pid(), * from items";
    let expect_columns = async |connection: &mut PgConnection, count| {
        tour(async |_| {
            let row = query(SELECT).fetch_one(&mut *connection).await?;
            assert_eq!((row.len(), row.get(2)), (count, "name"));
            Ok(row.get(0))
        })
        .await
    };
    insert(connection, 1).await?;
    expect_columns(connection, 3).await?;
    let mut other = connect().await?;
    expect_columns(&mut other, 3).await?;
    raw_sql("call migrate()").execute(&mut other).await?;
    assert_eq!(code(query(SELECT).fetch_one(&mut *other.begin().await?).await), "0A000");
    expect_columns(&mut other, 4).await?;
    expect_columns(connection, 4).await
}

async fn connect() -> Outcome<PgConnection> {
    Ok(PgConnection::connect_with(&PgConnectOptions::new()).await?)
}

async fn insert(connection: &mut PgConnection, id: i32) -> Result<PgQueryResult, Error> {
    query("insert into items values ($1, 'name')").bind(id).execute(connection).await
}

async fn expect_everywhere(connection: &mut PgConnection, query: &str, expected: &str) -> Outcome {
    tour(async |round| {
        let select = query_as(AssertSqlSafe(format!("select pg_backend_pid(), $1, ({query})::text")));
        let (backend, echo, value): (i32, i32, String) =
            select.bind(round).fetch_one(&mut *connection).await?;
        assert_eq!((echo, value.as_str()), (round, expected));
        Ok(backend)
    })
    .await
}

#[track_caller]
fn code<T>(result: Result<T, Error>) -> String {
    let Err(error) = result else { panic!("expected an error") };
    let code = error.as_database_error().and_then(|error| error.code());
    code.map_or_else(|| format!("{error:?}"), String::from)
}
