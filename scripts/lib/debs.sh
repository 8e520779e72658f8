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

# The same for one package of another Debian release, from the machine's mirror and without its dependencies.
unpack_deb_of_release() {
    have apt-get && have dpkg || return 1
    local release=$1 package=$2 folder=$3 mirror
    local state=$folder/apt keys=/usr/share/keyrings/debian-archive-keyring.gpg
    local apt=(apt-get -qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state" -o Debug::NoLocking=1
        -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none"
        -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none)
    # shellcheck disable=SC2016 # apt fills in the field.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | sed -n '\|/debian/$|p') || return 1
    [[ -n $mirror ]] || return 1
    say "Unpacking $package of Debian $release into $folder."
    rm -rf "$folder"
    mkdir -p "$state/lists/partial" "$state/none" || return 1
    echo "deb [signed-by=$keys] ${mirror%%$'\n'*} $release main" >"$state/sources.list"
    (cd "$state" && "${apt[@]}" update && "${apt[@]}" download "$package/$release") || return 1
    dpkg -x "$state"/*.deb "$folder/root" && rm -rf "$state"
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
