# shellcheck shell=bash
# Debian packages unpacked into a folder of our own: no privileges are needed, and no service is set up.

# apt with lists and downloads of its own fetches only what the machine lacks.
download_debs() {
    local package=$1 state=$2
    local apt=(apt-get -qq -y -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state" -o Debug::NoLocking=1)
    mkdir -p "$state/lists/partial" "$state/archives/partial" || return 1
    "${apt[@]}" update || say "Going on with the package lists that apt has."
    "${apt[@]}" install --download-only --no-install-recommends "$package"
}

# Replaces FOLDER with one that has PACKAGE under root/.
unpack_debs() {
    have apt-get && have dpkg || return 1
    local package=$1 folder=$2 archive
    say "Unpacking the distribution's $package package into $folder."
    rm -rf "$folder"
    download_debs "$package" "$folder/apt" || return 1
    for archive in "$folder"/apt/archives/*.deb; do
        dpkg -x "$archive" "$folder/root" || return 1
    done
    rm -rf "$folder/apt"
}

# The unpacked programs cannot find the unpacked libraries, so each gets a wrapper in FOLDER/bin that says
# where they are.
wrap_programs() {
    local folder=$1 program libraries
    shift
    libraries=$(printf '%s:' "$folder"/root/{usr/lib,lib}/*-linux-*)
    mkdir -p "$folder/bin" || return 1
    for program in "$@"; do
        printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "${libraries%:}" "$program" \
            >"$folder/bin/${program##*/}" || return 1
    done
    chmod +x "$folder"/bin/*
}
