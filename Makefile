# Every target fetches what it needs; see scripts/tools.sh.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c

TOOLS := $(CURDIR)/scripts/tools.sh
WITH_PROTOC = PROTOC="$${PROTOC:-$$($(TOOLS) protoc)}"; export PROTOC;
WITH_LAB = LAB_TOOLS="$$($(TOOLS) lab)"; export LAB_TOOLS;
WITH_SSH = $(TOOLS) ssh;
WITH_INSTALLER = PATH="$$PATH:$$($(TOOLS) installer)";
WITH_BMCS = SUSHY_EMULATOR="$$($(TOOLS) sushy)"; IPMI_TOOLS="$$($(TOOLS) ipmi)"; export SUSHY_EMULATOR IPMI_TOOLS;
WITH_PEERS = PEER_TOOLS="$$($(TOOLS) peers)"; export PEER_TOOLS;
# The flags reach only the last link, so build scripts and macros stay dynamic.
STATIC = $(WITH_PROTOC) cargo rustc --locked --release --bin replace-node -- \
	-C target-feature=+crt-static -C link-arg=packaging/nss.c
PREFIX ?= $${CARGO_INSTALL_ROOT:-$${CARGO_HOME:-$$HOME/.cargo}}
TARGET = $${CARGO_TARGET_DIR:-target}
TYPED_SCRIPTS = scripts/layout.py $(addprefix scripts/bench/,risk.py outputs.py offsite.py iso.py hub.py cluster_api.py)
# Without the upstream data, the tests that need it are reported as ignored.
IGNORED = $(if $(REPLACE_NODE_UPSTREAM),--include-ignored --skip every_combination)
# nextest orders the tests and gives each lab a core: see .config/nextest.toml.
RUN = $(if $(shell cargo nextest --version 2>/dev/null),nextest run --locked --workspace --lib --test suite --,\
	test --locked --workspace --lib --test suite -- --test-threads=6)

.PHONY: build release install demo demo-recover lint deny cli-docs build-tests test sweep test-unit bench dist

build:
	@$(WITH_PROTOC) cargo build --locked --workspace
	@$(TOOLS) lab >/dev/null

release:
	@$(WITH_PROTOC) cargo build --locked --workspace --release

lint:
	cargo fmt --check
	python3 -B scripts/layout.py
	@"$$($(TOOLS) linters)/ruff" check --no-cache --line-length 140 $(TYPED_SCRIPTS)
	@"$$($(TOOLS) linters)/shellcheck" .ci/run src/domain/iso/guard.sh scripts/*.sh scripts/bench/*.sh
	@$(WITH_PROTOC) cargo clippy --locked --workspace --all-targets -- -D warnings

deny:
	@"$$($(TOOLS) deny)" --locked check licenses bans sources

cli-docs:
	@$(WITH_PROTOC) cargo build --locked --workspace
	"$(TARGET)/debug/replace-node" reference >docs/cli.md

# One build for both, since the tests' dependencies turn on more features than `build` has.
build-tests:
	@$(WITH_PROTOC) cargo build --locked --workspace --bins --tests

test: build-tests
	@$(WITH_PROTOC) $(WITH_LAB) $(WITH_BMCS) $(WITH_SSH) $(WITH_INSTALLER) $(WITH_PEERS) cargo $(RUN) $(IGNORED)

# The long tests in full, where `test` takes a sample of the kills and of the nodes.
sweep: build-tests
	@$(WITH_PROTOC) $(WITH_LAB) $(WITH_SSH) $(WITH_INSTALLER) SWEEP=1 cargo test --locked --workspace --test suite -- \
		--nocapture --test-threads=3 day:: hub:: kills_around_writes ::many_

test-unit:
	@$(WITH_PROTOC) cargo test --locked --workspace --lib -- --skip model_check::check --skip recovery::check --skip cluster_api::check

demo: build
	@$(WITH_LAB) scripts/demo.sh "$(TARGET)/debug"

demo-recover: build
	@$(WITH_LAB) $(WITH_SSH) scripts/demo.sh "$(TARGET)/debug" recover

# Measures the binary that is shipped.
bench:
	@$(WITH_PROTOC) cargo build --locked --release --package lab
	@$(STATIC)
	@$(WITH_LAB) $(WITH_INSTALLER) $(WITH_PEERS) BIN="$(TARGET)/release" python3 -B scripts/bench $(BENCH)

dist:
	@$(STATIC)
	scripts/dist.sh "$(TARGET)/release/replace-node" "$(TARGET)/dist"

install:
	@$(WITH_PROTOC) cargo install --locked --path . --root "$(PREFIX)"
	for host in oc kubectl; do ln -sf replace-node "$(PREFIX)/bin/$$host-replace_node"; done
