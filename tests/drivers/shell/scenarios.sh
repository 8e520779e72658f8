# shellcheck shell=bash
# What the scenarios of PostgreSQL's own programs share.

PATH=$PG_BIN:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

sql() { psql --no-psqlrc --quiet --no-align --tuples-only --set VERBOSITY=sqlstate "$@"; }

# expect TEXT: compares it with the standard input.
expect() { diff <(printf '%s\n' "$1") -; }

version_of() { "$1" --version | cut -d ' ' -f 3; }

# main PROGRAM "SCENARIO..." [SCENARIO]
main() {
    if (($# == 2)); then
        echo "$1 $(version_of "$1")"
        tr ' ' '\n' <<<"$2"
    else
        "$3"
    fi
}
