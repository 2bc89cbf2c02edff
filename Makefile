# `make help` lists the targets; docs/development.md explains the variables.

CARGO ?= cargo
CARGO_TARGET_DIR ?= target
DIST ?= dist
TARGET ?= $(shell rustc -vV | sed -n 's/^host: //p')
export CARGO_TARGET_DIR

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
DEBUG_DIR := $(CARGO_TARGET_DIR)/debug
RELEASE_DIR = $(CARGO_TARGET_DIR)/$(TARGET)/release
EXE = $(if $(findstring windows,$(TARGET)),.exe)

# Every release target selects the whole workspace, and so the same features, and they share one
# build. It is static wherever the system allows.
STATIC = $(if $(findstring apple,$(TARGET)),,--config 'target.$(TARGET).rustflags=["-Ctarget-feature=+crt-static"]')
RELEASE = $(CARGO) build --locked --release --workspace --target $(TARGET) $(STATIC)

# With BIN_DIR, the binaries in that folder are used in place of a release build.
BINARIES = $(or $(BIN_DIR),$(RELEASE_DIR))
BUILD = $(if $(BIN_DIR),@:,$(RELEASE))

.PHONY: help demo sandbox test lint bench dist install image clean

help:
	@sed -n 's/^\([a-z]*\):.*## /\1 /p' Makefile | while read -r name text; do printf '%-9s%s\n' "$$name" "$$text"; done

demo: ## Start a hub and two members, join, guard and detach them, and clean up
sandbox: ## Leave that fleet running until Ctrl-C
demo sandbox:
	$(CARGO) build --locked --workspace --bins --example demo
	@FLEET_TEST_BIN_DIR="$(DEBUG_DIR)" "$(DEBUG_DIR)/examples/demo" $(if $(filter sandbox,$@),--stay)

test: ## Run every test
	$(CARGO) test --locked --workspace --no-fail-fast

lint: ## Check formatting and run clippy
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings

bench: ## Measure release builds beside their peers; BENCH="--help" lists the options
	$(RELEASE) --example bench $(if $(BIN_DIR),,--bins)
	@FLEET_TEST_BIN_DIR="$(BINARIES)" "$(RELEASE_DIR)/examples/bench" $(BENCH)

dist: ## Pack the plugin for TARGET, with its checksum, krew manifest and index
	$(BUILD) --bin kubectl-fleet
	krew/pack.sh "$(DIST)" $(VERSION) $(TARGET) "$(BINARIES)/kubectl-fleet$(EXE)"
	krew/render.sh "$(DIST)" $(VERSION)

install: ## Install the plugin, through krew if that is present, else with cargo
ifeq ($(shell command -v kubectl-krew),)
	$(CARGO) install --locked --path plugin
else
	$(MAKE) dist
	krew/install.sh "$(DIST)" $(VERSION) $(TARGET)
endif

image: ## Build the image of fleet-webhook, named FLEET_IMAGE
	$(BUILD) --bin fleet-webhook
	webhook/image/build.sh "$(BINARIES)/fleet-webhook" "$(or $(FLEET_IMAGE),localhost/fleet-webhook:v$(VERSION))"

clean: ## Remove what was built
	$(CARGO) clean
	rm -rf dist
