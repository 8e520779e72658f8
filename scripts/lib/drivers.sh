# shellcheck shell=bash
# Where the real drivers are installed, and how the Rust ones are built.

export DRIVERS=$PWD/target/drivers

# rust_drivers COMMAND ARGUMENT...: a cargo command for the Rust drivers.
rust_drivers() {
    cargo "$1" --locked --manifest-path tests/drivers/rust/Cargo.toml --target-dir "$DRIVERS/rust" "${@:2}"
}
