# shellcheck shell=bash
# A throwaway PostgreSQL with pgshoal in front of it, both on loopback, both kept in $folder.
source scripts/lib/common.sh
source scripts/lib/processes.sh

readonly POOL_SIZE=20 WORKERS=4
# `make run` leaves this link to its folder for `make stop`.
RUN_LINK=$(cache_folder)/run

# The caller's libpq settings could send these connections to another server.
for variable in "${!PG@}"; do
    [[ $variable == PG_BIN || $variable == PGSHOAL_BIN ]] || unset "$variable"
done

# sql PORT STATEMENT: prints the rows with spaces between their columns.
sql() {
    timeout "$PATIENCE_SECONDS" "$PG_BIN/psql" --no-psqlrc --no-password --quiet --no-align --tuples-only \
        --field-separator ' ' --port "$1" --command "$2" </dev/null
}

# Anyone on the machine can reach loopback, and the database user can run programs, so it gets a password.
write_passwords() (
    umask 077
    password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
    echo "$password" >"$folder/server/password"
    echo "127.0.0.1:*:*:demo:$password" >"$folder/pgpass"
    echo "\"demo\" \"$password\"" >"$folder/users.txt"
)

start_postgres() {
    local unprivileged=()
    if is_root; then
        # PostgreSQL refuses to run as root.
        unprivileged=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
        chmod 711 "$folder"
        chown -R nobody "$folder/server"
    fi
    (cd "$folder" && "${unprivileged[@]}" "$PG_BIN/initdb" --pgdata "$folder/server/data" --no-sync \
        --username demo --pwfile "$folder/server/password" --auth scram-sha-256 \
        --encoding UTF8 --locale C) &>"$folder/initdb.log" || die_with_log initdb "initdb failed"
    server_port=$(free_port)
    launch postgres "${unprivileged[@]}" "$PG_BIN/postgres" -D "$folder/server/data" -p "$server_port" \
        -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off "$@"
    await postgres "it to start" grep -q 'ready to accept connections' "$folder/postgres.log"
    PGDATABASE=postgres sql "$server_port" 'CREATE DATABASE demo'
}

# start_pgshoal PROGRAM LINE...: the lines end its configuration.
start_pgshoal() {
    pooler_port=$(free_port)
    cat >"$folder/pgshoal.ini" <<INI
[databases]
demo = host=127.0.0.1 port=$server_port

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $pooler_port
unix_socket_dir =
auth_type = scram-sha-256
auth_file = $folder/users.txt
pool_mode = transaction
default_pool_size = $POOL_SIZE
max_client_conn = 500
workers = $WORKERS
$(printf '%s\n' "${@:2}")
INI
    launch pgshoal "$1" "$folder/pgshoal.ini"
    await pgshoal "it to start" grep -q 'pgshoal is ready' "$folder/pgshoal.log"
}

# Sets folder and server_port. However the script ends, the pair ends with it, unless the script clears the
# EXIT trap. Arguments go to PostgreSQL.
# shellcheck disable=SC2120
start_server() {
    PG_BIN=$(scripts/find-postgres)
    trap stop_pair EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 143' TERM
    folder=$(realpath "$(mktemp -d -t pgshoal-demo.XXXXXX)")
    mkdir "$folder/server"
    write_passwords
    export PGHOST=127.0.0.1 PGUSER=demo PGDATABASE=demo PGPASSFILE=$folder/pgpass

    start_postgres "$@"
    echo "$("$PG_BIN/postgres" --version) is on 127.0.0.1:$server_port."
}

# Sets pooler_port too.
start_pair() {
    local pgshoal
    pgshoal=$(pgshoal_binary)
    start_server
    start_pgshoal "$(realpath "$pgshoal")"
    echo "pgshoal is on 127.0.0.1:$pooler_port: $WORKERS workers, transaction mode, a pool of $POOL_SIZE."
}

run_short_pgbench() {
    local pgbench=(timeout "$PATIENCE_SECONDS" "$PG_BIN/pgbench" --port "$pooler_port")
    { "${pgbench[@]}" --initialize && "${pgbench[@]}" --protocol prepared --client 8 --transactions 25; } \
        &>"$folder/pgbench.log" || die_with_log pgbench "pgbench failed"
    [[ $(sql "$server_port" 'SELECT count(*) FROM pgbench_history') == 200 ]] ||
        die "PostgreSQL did not commit pgbench's 200 transactions"
}

stop_pair() {
    # A second Ctrl-C, or a closed pipe, must not cut the cleaning short.
    trap '' HUP INT TERM PIPE
    [[ ${folder:-} == */pgshoal-demo.?????? && -O $folder ]] || return 0
    end_process psql TERM
    end_process pgshoal QUIT
    end_process postgres INT
    rm -rf "$folder"
    echo "Stopped pgshoal and PostgreSQL, and deleted $folder."
}

# Sets folder to that of `make run`'s pair, if there is one.
find_kept_pair() { [[ -L $RUN_LINK ]] && folder=$(readlink "$RUN_LINK"); }
