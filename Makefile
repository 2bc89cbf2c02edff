# `make help` lists the targets; docs/contributing/development.md explains the variables.

CARGO ?= cargo
CARGO_TARGET_DIR ?= target
DIST ?= dist
TARGET ?= $(shell rustc -vV | sed -n 's/^host: //p')
export CARGO_TARGET_DIR

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
DEBUG_DIR := $(CARGO_TARGET_DIR)/debug
RELEASE_DIR = $(CARGO_TARGET_DIR)/$(TARGET)/release
EXE = $(if $(findstring windows,$(TARGET)),.exe)

# Every release target selects the whole workspace, and so the same features. The build is static
# wherever the system allows.
STATIC = $(if $(findstring apple,$(TARGET)),,--config 'target.$(TARGET).rustflags=["-Ctarget-feature=+crt-static"]')
RELEASE = $(CARGO) build --locked --release --workspace --target $(TARGET) $(STATIC)

# But not the plugin for glibc: a static glibc loads the host's name service modules, which are made
# for another version, and crashes. It is linked against an old glibc, or with GLIBC=host this machine's.
GLIBC ?= 2.28
DYNAMIC = $(if $(filter host,$(GLIBC)),build --target $(TARGET),zigbuild --target $(TARGET).$(GLIBC))
PLUGIN_RELEASE = $(if $(findstring linux-gnu,$(TARGET)),$(CARGO) $(DYNAMIC) --locked --release --workspace,$(RELEASE))

# With BIN_DIR, the binaries in that folder are used in place of a release build.
BINARIES = $(or $(BIN_DIR),$(RELEASE_DIR))
BUILD = $(if $(BIN_DIR),@:,$(RELEASE))
BUILD_PLUGIN = $(if $(BIN_DIR),@:,$(PLUGIN_RELEASE))

# The slowest come first, so that the quick ones fill the end of a run.
SLOW_SUITES = controllers plugin webhook overlap access manual
SUITES ?= $(SLOW_SUITES) $(filter-out $(SLOW_SUITES),$(notdir $(wildcard tests/e2e/*)))
# Each suite runs a test on every core, so two at once keep the cores busy while either waits.
JOBS ?= 2
TEST = $(CARGO) test --locked --workspace --no-fail-fast

.PHONY: help demo sandbox test unit lint bench dist archive chart install image clean

help:
	@sed -n 's/^\([a-z]*\):.*## /\1 /p' Makefile | while read -r name text; do printf '%-9s%s\n' "$$name" "$$text"; done

demo: ## Start a hub and two members, join, guard and detach them, and clean up
sandbox: ## Run a hub and two members for docs/get-started.md, until Ctrl-C
demo sandbox:
	$(CARGO) build --locked --workspace --bins --example demo
	@FLEET_TEST_BIN_DIR="$(DEBUG_DIR)" "$(DEBUG_DIR)/examples/demo" $(if $(filter sandbox,$@),--stay)

test: ## Run every test; SUITES="plugin ocm" and ONLY=WORD choose some
	$(CARGO) build --locked --workspace --all-targets
	@$(MAKE) --no-print-directory --keep-going --jobs=$(JOBS) --output-sync=target $(SUITES:%=suite-%) unit

suite-%:
	FLEET_TEST_BIN_DIR="$${FLEET_TEST_BIN_DIR:-$(DEBUG_DIR)}" $(TEST) --test $* -- $(ONLY)

unit: ## Run the tests that need no server
	$(TEST) --lib --bins -- $(ONLY)
	$(TEST) --doc -- $(ONLY)

lint: ## Check formatting, run clippy, and check that core and tools reach no network
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	@used=$$($(CARGO) tree --locked --package fleet-tools --edges normal --prefix none) && \
	  ! echo "$$used" | grep -E '^(hyper|kube-client|mio|socket2|tokio) ' || \
	  { echo "error: core and tools must not depend on what reaches a network" >&2; exit 1; }

bench: ## Measure release builds beside their peers; BENCH="--help" lists the options
	$(RELEASE) --example bench $(if $(BIN_DIR),,--bins)
	@FLEET_TEST_BIN_DIR="$(BINARIES)" "$(RELEASE_DIR)/examples/bench" $(BENCH)

dist: archive chart ## Pack the plugin and the chart

archive: ## Pack the plugin for TARGET, with its checksum, krew manifest and index
	$(BUILD_PLUGIN) --bin kubectl-fleet
	$(if $(findstring linux,$(TARGET)),krew/check-glibc.sh "$(BINARIES)/kubectl-fleet" $(GLIBC))
	krew/pack.sh "$(DIST)" $(VERSION) $(TARGET) "$(BINARIES)/kubectl-fleet$(EXE)"
	krew/render.sh "$(DIST)" $(VERSION)

chart: ## Pack the Helm chart, with FLEET_IMAGE as its image
	krew/pack-chart.sh "$(DIST)" $(VERSION) "$(FLEET_IMAGE)"

install: ## Install the plugin, through krew if that is present, else with cargo
ifeq ($(shell command -v kubectl-krew),)
	$(CARGO) install --locked --path plugin
else
	$(MAKE) archive GLIBC=host
	krew/install.sh "$(DIST)" $(VERSION) $(TARGET)
endif

image: ## Build the image of fleet-webhook, named FLEET_IMAGE
	$(BUILD) --bin fleet-webhook
	webhook/image/build.sh "$(BINARIES)/fleet-webhook" "$(or $(FLEET_IMAGE),localhost/fleet-webhook:v$(VERSION))"

clean: ## Remove what was built
	$(CARGO) clean
	rm -rf dist
