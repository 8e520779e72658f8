# shellcheck shell=bash
# What every script needs. Sourced, with the repository root as the working directory.

# Progress goes to stderr, so that a function can print its result on stdout.
say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

have() { command -v "$1" >/dev/null; }

is_root() { ((EUID == 0)); }

can_be_root() { is_root || { have sudo && sudo -n true 2>/dev/null; }; }

as_root() {
    if is_root; then "$@"; else sudo -n "$@"; fi
}

apt_install() {
    # One unreachable source fails the update, though the packages may come from another.
    as_root apt-get -qq update >&2 || say "Going on with the package lists that apt has."
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -y -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@" >&2
}

# Root's is outside its home, where the unprivileged server could not read it.
cache_folder() {
    if is_root; then echo /var/cache/pgshoal; else echo "${XDG_CACHE_HOME:-$HOME/.cache}/pgshoal"; fi
}

# conda_install FOLDER PACKAGE...: replaces the folder.
conda_install() {
    say "Installing ${*:2} from conda-forge into $1."
    rm -rf "$1"
    micromamba create --quiet --yes --root-prefix "$(cache_folder)/mamba" --prefix "$1" \
        --override-channels --channel conda-forge "${@:2}"
}

# Prints the path of the pooler to run: $PGSHOAL_BIN, or else a fresh release build.
pgshoal_binary() {
    if [[ -n ${PGSHOAL_BIN:-} ]]; then
        command -v "$PGSHOAL_BIN" || die "PGSHOAL_BIN=$PGSHOAL_BIN is not a program"
        return
    fi
    have cargo || die "cargo is not on PATH: install Rust first"
    build_pgshoal --release --package pgshoal
}

# Builds with these arguments of `cargo build`, and prints the path of the pooler.
build_pgshoal() {
    cargo build --locked --message-format json-render-diagnostics "$@" |
        sed -n 's|.*"executable":"\([^"]*/pgshoal\)".*|\1|p'
}
