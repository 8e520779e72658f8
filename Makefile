.DEFAULT_GOAL := help
.PHONY: help build deb demo run stop test test-drivers test-suites test-deb test-install test-kubernetes lint sim soak soak-sim soak-postgres mutants fuzz bench

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile
	@echo
	@echo 'PG_BIN=folder     PostgreSQL programs to use (default: found, or else installed)'
	@echo 'PGSHOAL_BIN=path  pgshoal to run or to package (default: built from this folder)'
	@echo 'PGBOUNCER=path    PgBouncer to measure beside (default: the one on PATH), and so ODYSSEY and PGPOOL'
	@echo 'ARGS=options      Options for bench, such as ARGS=--short or ARGS=--help, or the drivers or suites to test'
	@echo 'SOAK=time         How long to soak, such as 90s or 8h (default: 10m), with TIER=cores or turmoil'
	@echo 'FUZZ_SECONDS=n    How long to fuzz each target (default: 60; 0 only replays the corpus)'
	@echo 'TARGET=name       The one target to fuzz, from fuzz/fuzz_targets (default: all)'

build: ## Build target/release/pgshoal
	cargo build --release --locked --package pgshoal

deb: ## Build a Debian package in target/debian
	@scripts/build-deb

demo: ## Run pgbench and a cancel through pgshoal on a throwaway PostgreSQL, then clean up
	@scripts/demo

run: ## Start that pair in the background and print the psql line
	@scripts/run

stop: ## End the pair that `make run` started and delete its data
	@scripts/stop

test: ## Run every test that needs only Rust and PostgreSQL
	@scripts/test

test-drivers: ## Install real drivers and run them through pgshoal (see tests/drivers/README.md)
	@scripts/test-drivers $(ARGS)

test-suites: ## Run the test suites of asyncpg and SQLAlchemy directly and through transaction mode
	@scripts/test-suites $(ARGS)

test-deb: ## Run pgbench through the Debian package, unpacked or with ARGS=--install installed
	@scripts/test-deb $(ARGS)

test-install: ## Run pgbench through what `cargo install` gives, from git and from the crates (quicker: ARGS=--debug)
	@scripts/test-install $(ARGS)

test-kubernetes: ## Apply the Kubernetes manifests to a throwaway API server, and check what its controllers make of them
	@scripts/test-kubernetes

lint: ## Check formatting, clippy, the shell scripts and the drivers' scenarios
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
	cargo clippy --manifest-path fuzz/Cargo.toml --all-targets --no-default-features -- -D warnings
	shellcheck --external-sources .ci/run $$(find scripts -type f) pooler/packaging/debian/post* pooler/packaging/debian/prerm \
		pooler/packaging/debian/reload pooler/packaging/kubernetes/start.sh
	scripts/lint-drivers

SIM = cargo run --quiet --release --locked --package pgshoal-sim --
MUTANT_SIM = cargo run --quiet --profile mutants --locked --package pgshoal-sim --features mutants --
SOAK ?= 10m
TIER ?= cores

sim: ## Check every promise under simulated faults, on both tiers
	$(SIM) --seeds 0..20000 --require-coverage
	$(SIM) --seeds 0..200 --tier turmoil
	$(SIM) --failover --seeds 0..500 --require-coverage
	$(SIM) --failover --seeds 0..6 --tier turmoil
	$(SIM) --fleet --seeds 0..200 --require-coverage
	$(SIM) --fleet --seeds 0..20 --tier turmoil
	$(SIM) --fleet 64 --seeds 0..1

soak: ## Run fresh seeds for as long as asked, in the simulator and against PostgreSQL
	@$(MAKE) --no-print-directory --jobs=2 soak-sim soak-postgres

soak-sim:
	$(SIM) --soak $(SOAK) --tier $(TIER)

soak-postgres:
	DIFFERENTIAL_SOAK=$(SOAK) scripts/test --test differential -- --nocapture

mutants: ## Plant bugs in the cores, and require that the simulator catches each
	$(MUTANT_SIM) --mutants

fuzz: ## Fuzz the parsers and a whole node
	@scripts/fuzz

bench: ## Measure pgshoal beside other poolers, and write tables and charts in target/bench
	@scripts/bench $(ARGS)
