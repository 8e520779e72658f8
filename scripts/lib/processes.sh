# shellcheck shell=bash
# Background processes that a later script can find again. Each has NAME.pid and NAME.log in $folder.

readonly PATIENCE_SECONDS=60
declare folder

# Below the range that the kernel hands to outgoing connections, so that none takes it meanwhile.
free_port() {
    local port
    while true; do
        port=$((20000 + RANDOM % 12000))
        grep -qs "$(printf ':%04X ' "$port")" /proc/net/tcp /proc/net/tcp6 || break
    done
    echo "$port"
}

# Prints a live process's start time, which tells it from a later one with the same id.
start_time() {
    local stat fields
    { stat=$(<"/proc/$1/stat"); } 2>/dev/null || return 1
    read -ra fields <<<"${stat##*) }"
    [[ ${fields[0]} != Z ]] && echo "${fields[19]}"
}

# launch NAME COMMAND...: in a session of its own, so that the terminal's signals do not reach it.
launch() {
    local name=$1
    shift
    (cd "$folder" && exec setsid "$@") </dev/null &>"$folder/$name.log" &
    echo "$! $(start_time $!)" >"$folder/$name.pid"
    disown
}

is_running() {
    local pid started
    [[ -f $folder/$1.pid ]] && read -r pid started <"$folder/$1.pid" || return 1
    [[ -n $started && $(start_time "$pid") == "$started" ]]
}

send_signal() {
    local pid
    is_running "$1" && read -r pid _ <"$folder/$1.pid" || return 0
    kill "-$2" "$pid" 2>/dev/null || true
}

# end_process NAME SIGNAL: repeats the signal, which is ignored until the program sets its handler.
end_process() {
    local deadline=$((SECONDS + 10))
    while is_running "$1"; do
        if ((SECONDS < deadline)); then send_signal "$1" "$2"; else send_signal "$1" KILL; fi
        sleep 0.1
    done
}

die_with_log() {
    tail -n 20 "$folder/$1.log" | sed "s/^/$1: /" >&2
    die "$2"
}

# await NAME WHAT COMMAND...: waits until COMMAND succeeds, for as long as the process NAME lives.
await() {
    local name=$1 what=$2 deadline=$((SECONDS + PATIENCE_SECONDS))
    shift 2
    until ("$@") &>/dev/null; do
        is_running "$name" || ("$@") &>/dev/null || die_with_log "$name" "$name ended while waiting for $what"
        ((SECONDS < deadline)) || die_with_log "$name" "waited $PATIENCE_SECONDS s for $what"
        sleep 0.1
    done
}
