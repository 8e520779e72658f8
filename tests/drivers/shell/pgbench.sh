#!/usr/bin/env bash
# pgbench, with more clients than servers on one thread. It blocks that thread whenever it prepares.
set -euo pipefail
source shell/scenarios.sh

readonly CLIENTS=8 TRANSACTIONS=20

# Runs the script on the standard input. A client that meets an error fails the run.
bench() { pgbench --no-vacuum --client=$CLIENTS --jobs=1 --transactions=$TRANSACTIONS --file=- "$@"; }

# The scripts record their backend in this table.
create_visits() { sql --command 'create table visits (client int, backend int default pg_backend_pid())'; }

# expect_visits COUNT: so many for each transaction, and clients moved if there is a pool.
expect_visits() {
    sql --command "select sum(visits), (max(backends) > 1) = ($BACKENDS > 1) from (
                       select count(*) as visits, count(distinct backend) as backends from visits group by client
                   ) as clients" | expect "$(($1 * CLIENTS * TRANSACTIONS))|t"
}

transactions() {
    create_visits
    bench --protocol="$1" <<'SQL'
begin;
select :client_id::int * 2 as double \gset
insert into visits values (:double::int / 2);
insert into visits values (:client_id);
commit;
SQL
    expect_visits 2
}

simple() { transactions simple; }

extended() { transactions extended; }

prepared() { transactions prepared; }

pipelines() {
    create_visits
    bench --protocol="$1" <<'SQL'
\startpipeline
insert into visits values (:client_id);
select 1;
insert into visits values (:client_id);
\endpipeline
SQL
    expect_visits 2
}

extended_pipeline() { pipelines extended; }

prepared_pipeline() { pipelines prepared; }

# It loads its tables with COPY.
copy() {
    pgbench --initialize --quiet --init-steps=dtg
    sql --command 'select count(*) from pgbench_accounts' | expect 100000
}

main pgbench 'simple extended prepared extended_pipeline prepared_pipeline copy' "$@"
