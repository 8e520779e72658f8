#!/usr/bin/env bash
# psql. It can prepare and pipeline from version 18.
set -euo pipefail
source shell/scenarios.sh

# tour COMMAND...: runs commands that print a backend and a row in one psql, again and again until they have
# run on every backend, and prints the distinct rows. $first goes before them.
tour() {
    local rounds
    for ((rounds = 20; ; rounds *= 2)); do
        { echo "${first:-}" && for _ in $(seq "$rounds"); do printf '%s\n' "$@"; done; } |
            sql --set ON_ERROR_STOP=1 >"$scratch/rows"
        (($(cut -d '|' -f 1 "$scratch/rows" | sort -u | wc -l) < BACKENDS)) || break
    done
    cut -d '|' -f 2- "$scratch/rows" | sort -u
}

queries() {
    tour 'select pg_backend_pid(), 1 \; select pg_backend_pid(), 2;' | expect $'1\n2'
    # \gdesc prepares the unnamed statement and describes it in a second batch.
    for _ in {1..20}; do echo 'select * from items \gdesc'; done | sql 2>&1 | sort -u |
        expect $'id|integer\nname|text'
    sql --command '\d items' | cut -d '|' -f 1,2 | expect $'id|integer\nname|text'
}

transaction_error() {
    sql <<'SQL' 2>&1 | expect $'ERROR:  23505\nERROR:  25P02\n0\nERROR:  23505\n2'
begin;
insert into items values (1);
insert into items values (1);
select 1;
commit;
select count(*) from items;
\set ON_ERROR_ROLLBACK on
begin;
insert into items values (1);
insert into items values (1);
insert into items values (2);
commit;
select count(*) from items;
SQL
}

cursor() {
    first='\set FETCH_COUNT 10' tour 'select pg_backend_pid(), generate_series(11, 35);' | expect "$(seq 11 35)"
}

copy() {
    seq 5000 | sed 's/$/\tname/' >"$scratch/lines"
    local load="\\copy items from $scratch/lines"
    sql --command "$load" --command "$load" --command '\copy (select * from items order by id) to stdout' 2>&1 |
        expect "ERROR:  23505"$'\n'"$(<"$scratch/lines")"
}

large_objects() {
    seq 20000 >"$scratch/in"
    printf '%s\n' "\\lo_import $scratch/in" "\\lo_export :LASTOID $scratch/out" | sql --set ON_ERROR_STOP=1
    cmp "$scratch/in" "$scratch/out"
}

cancel() {
    psql --no-psqlrc --set VERBOSITY=sqlstate --command 'select sleep_until_cancelled()' &>"$scratch/out" &
    sql --command 'select wait_for_sleeper()'
    kill -INT $!
    wait $! || true
    grep ERROR "$scratch/out" | expect 'ERROR:  57014'
}

startup_parameters() {
    local query="select pg_backend_pid(), settings(), current_setting('TimeZone');"
    PGAPPNAME=shop PGTZ=Asia/Tokyo PGOPTIONS='-c work_mem=7MB' tour "$query" 'discard all;' "$query" |
        expect 'shop 7MB|Asia/Tokyo'
    tour "$query" | expect 'psql 4MB|UTC'
}

prepared() {
    first="select pg_backend_pid(), \$1 \\parse s0" tour '\bind_named s0 first \g' '\bind_named s0 second \g' |
        expect $'first\nsecond'
    tour 'select pg_backend_pid(), 1 \parse s1' '\bind_named s1 \g' '\close_prepared s1' \
        'select pg_backend_pid(), 2 \parse s1' '\bind_named s1 \g' 'deallocate s1;' | expect $'1\n2'
}

pipeline() {
    first="select pg_backend_pid(), \$1 \\parse s0" tour '\startpipeline' '\bind_named s0 first \sendpipeline' \
        '\syncpipeline' '\bind_named s0 second \sendpipeline' '\endpipeline' | expect $'first\nsecond'
}

migration() {
    sql <<'SQL' 2>&1 | expect $'1|name\nERROR:  0A000\n1|name|7'
insert into items values (1, 'name');
select * from items \parse s0
\bind_named s0 \g
call migrate();
\bind_named s0 \g
\close_prepared s0
select * from items \parse s0
\bind_named s0 \g
SQL
}

# Protocol 3.2 has a longer cancel key.
protocol_3_2() {
    export PGMINPROTOCOLVERSION=3.2 PGMAXPROTOCOLVERSION=3.2
    cancel
}

scenarios='queries transaction_error cursor copy large_objects cancel startup_parameters'
version=$(version_of psql)
if ((${version%%[!0-9]*} >= 18)); then
    scenarios+=' prepared pipeline migration protocol_3_2'
elif (($# == 0)); then
    echo "note   psql $version cannot run prepared, pipeline, migration or protocol_3_2, which need psql 18" >&2
fi
main psql "$scenarios" "$@"
