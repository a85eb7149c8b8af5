# Run `make help` for the list of targets.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:

export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false

# Pinned programs are kept outside the checkout, under their versions, so that every clone shares them.
export MOORING_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mooring

# $(call pinned,MODULE) is the version of MODULE in tools/go.mod.
pinned = $(shell awk '$$1 == "$(1)" && $$2 ~ /^v/ { print $$2 }' tools/go.mod)

# $(call from-conda,PACKAGE=VERSION) installs the target from conda-forge, which takes seconds where a build takes minutes.
# It fails without micromamba, and the recipe then builds from source.
from-conda = command -v micromamba >/dev/null && micromamba create --quiet --yes --prefix $(dir $(@D)) --channel conda-forge $(1)

CONTROLLER_GEN := $(MOORING_CACHE)/controller-gen-$(call pinned,sigs.k8s.io/controller-tools)/controller-gen
GOLANGCI_LINT_VERSION := $(patsubst v%,%,$(call pinned,github.com/golangci/golangci-lint/v2))
GOLANGCI_LINT := $(MOORING_CACHE)/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
HELM_VERSION := 4.2.0
HELM := $(MOORING_CACHE)/helm-$(HELM_VERSION)/bin/helm
ACTIONLINT_VERSION := 1.7.12
ACTIONLINT := $(MOORING_CACHE)/actionlint-$(ACTIONLINT_VERSION)/bin/actionlint
CLOUD_INIT := $(MOORING_CACHE)/cloud-init/bin/cloud-init
export PATH := $(dir $(HELM)):$(dir $(CLOUD_INIT)):$(PATH)

VERSION ?= dev
IMAGE ?= ghcr.io/mooring-dev/mooring
SOURCE ?= mooring-dev/mooring
RELEASE = go run -C tools ./release -root '$(CURDIR)' -cache '$(MOORING_CACHE)' -version '$(VERSION)' -image '$(IMAGE)' \
	-source '$(SOURCE)' $(if $(PLATFORMS),-platforms '$(PLATFORMS)')

.PHONY: help
help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Everything is fetched and built as the user. Only the lab itself runs as root.
RUN_LAB = $$([ "$$EUID" = 0 ] || echo sudo) env MOORING_LAB_BUILT=1 MOORING_CACHE='$(MOORING_CACHE)' \
	KUBE_VERSION='$(KUBE_VERSION)' KUBE_BIN_DIR='$(KUBE_BIN_DIR)' bin/lab

.PHONY: demo
demo: lab-ready ## Watch Mooring repair a real local cluster (Linux; uses sudo)
	@$(RUN_LAB) demo

.PHONY: lab
lab: lab-ready ## The same, and then open a shell with kubectl set up
	@$(RUN_LAB) shell

.PHONY: lab-ready
lab-ready:
	@[ "$$(uname)" = Linux ] || { echo "The lab needs Linux, with root through sudo. A Debian or Ubuntu virtual machine will do." >&2; exit 1; }
	@test/lab/packages.sh
	@$(MAKE) --silent tools
	@echo "Building Mooring and its image (a few minutes the first time)" >&2
	@$(MAKE) --silent build image bin/lab-echo
	@go build -o bin/lab ./test/lab/cmd/lab

.PHONY: build
build: node-programs ## Build the programs into bin/
	go build -o bin/ ./cmd/agent ./cmd/coordinator ./cmd/kubectl-mooring ./cmd/probe

# The plugin embeds mooring-node for both architectures, and carries it to a machine inside the script.
.PHONY: node-programs
node-programs:
	@for arch in amd64 arm64; do \
		program=bin/mooring-node-linux-$$arch packed=bootstrap/programs/$$arch.gz; \
		GOOS=linux GOARCH=$$arch go build -ldflags=-s -o $$program ./cmd/mooring-node; \
		gzip -dc $$packed 2>/dev/null | cmp -s - $$program || gzip -nc $$program >$$packed; \
	done

# The race detector needs a C compiler. End-to-end tests mostly wait, so more of them run at once than there are cores.
RACE ?= $(if $(shell command -v cc),-race)
E2E_FLAGS ?= -parallel 6
CORES := $(shell getconf _NPROCESSORS_ONLN)

# A program built with the race detector waits a second before it exits, and each test in a network namespace starts one.
export GORACE := atexit_sleep_ms=0

# make lint runs all of go vet. The part that go test runs would analyse client-go again for each kind of build.
TEST_FLAGS := -count=1 -vet=off

# internal/plan starts no goroutine, and is ten times slower under the race detector. The other packages often wait for a server.
# The coordinator's tests take longest, so they start first. The tools' tests only compile, so they come last, beside the install tests, which mostly wait.
.PHONY: test
test: tools $(HELM) bin/lab-flux ## Run the unit, API-server and end-to-end tests; the last need root on Linux
	@if [ "$$(uname)" = Linux ] && [ "$$EUID" = 0 ]; then $(MAKE) --silent packages build image bin/lab-echo; fi
	@export MOORING_LAB_BUILT=1 MOORING_SKIP_LOG=$$(mktemp); trap 'rm "$$MOORING_SKIP_LOG"' EXIT; status=0; \
	echo "== Unit and API-server tests"; \
	go test $(TEST_FLAGS) ./internal/plan || status=1; \
	CGO_ENABLED=$(if $(RACE),1,0) go test $(TEST_FLAGS) $(RACE) -p $$(($(CORES) + 1)) -timeout 30m \
		./coordinator $$(go list ./... | grep -vE '/test/(e2e|slow|lab/cmd/lab)|/internal/plan$$') | grep --line-buffered -v 'no test files' || status=1; \
	echo "== End-to-end tests, and the tools' tests"; \
	go test $(TEST_FLAGS) -timeout 1h $(E2E_FLAGS) -p $$((($(CORES) + 1) / 2)) $$(go list ./test/e2e/... | grep -v '/e2e$$') & others=$$!; \
	go test $(TEST_FLAGS) -timeout 1h $(E2E_FLAGS) -p 1 ./test/e2e ./test/lab/cmd/lab || status=1; \
	go test -C tools $(TEST_FLAGS) ./... || status=1; \
	wait $$others || status=1; \
	sort "$$MOORING_SKIP_LOG" | uniq -c | sed -E 's/^ *([0-9]+)/SKIPPED \1:/'; \
	exit $$status

# The oldest and the newest version of Kubernetes that Mooring claims. make test runs on one between them.
KUBE_VERSIONS ?= 1.30 1.37

# CI=true turns a skip into a failure, since a run of these tests that skips them has checked nothing.
.PHONY: test-slow
test-slow: tools ## Run the tests in test/slow, and then test-kube; needs root on Linux, and git history
	@$(MAKE) --silent packages build image bin/lab-echo
	@test/lab/packages.sh slow
	@go run ./test/lab/cmd/fetch -slow
	CI=true MOORING_LAB_BUILT=1 go test $(TEST_FLAGS) -p 1 -timeout 90m ./test/slow/...
	@$(MAKE) --no-print-directory test-kube

.PHONY: test-kube
test-kube: $(HELM) ## Run the end-to-end tests on the oldest and the newest Kubernetes (KUBE_VERSIONS); needs root on Linux
	@$(MAKE) --silent packages build image bin/lab-echo
	@export CI=true MOORING_LAB_BUILT=1 KUBE_BIN_DIR=; status=0; for version in $(KUBE_VERSIONS); do \
		echo "== End-to-end tests on Kubernetes $$version"; \
		KUBE_VERSION=$$version go run ./test/lab/cmd/fetch; \
		KUBE_VERSION=$$version go test $(TEST_FLAGS) -timeout 1h $(E2E_FLAGS) ./test/e2e/... || status=1; \
	done; exit $$status

# golangci-lint remembers absolute paths. Findings from a checkout that has moved or gone come back without their
# //nolint comments, so each checkout, at each path, has a cache of its own.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/.lint-cache$(CURDIR)

# Linting the whole tree for another system would compile client-go again.
folders-of = $(sort $(addprefix ./,$(dir $(shell git ls-files '$(1)'))))

.PHONY: lint
lint: $(GOLANGCI_LINT) lint-manifests ## Run the linters, and check that the generated files are current
	tools/check-generated.sh
	shellcheck .ci/run $$(git ls-files '*.sh')
	go vet ./...
	$(GOLANGCI_LINT) run ./...
	cd tools && go vet ./... && $(GOLANGCI_LINT) run ./...
	cd tools/flux && go vet ./... && $(GOLANGCI_LINT) run ./...
	GOOS=darwin $(GOLANGCI_LINT) run $(call folders-of,*_other.go)
	GOOS=windows $(GOLANGCI_LINT) run $(call folders-of,*_windows.go)

.PHONY: generate
generate: $(CONTROLLER_GEN) $(HELM) ## Rewrite the generated files
	$(CONTROLLER_GEN) object crd paths=./api/v1alpha1 output:crd:dir=manifests/chart/crds
	tools/render-manifests.sh $(HELM)

IMAGE_ARCHIVE ?= bin/mooring-image.tar

.PHONY: image
image: ## Build the image for this machine into bin/mooring-image.tar (needs Debian's apt-get)
	$(RELEASE) -out '$(abspath $(IMAGE_ARCHIVE))' image

.PHONY: release
release: ## Build a whole release into dist/ (VERSION, IMAGE, SOURCE, PLATFORMS)
	$(if $(RELEASE_DIR),,rm -rf dist)
	$(RELEASE) -out '$(abspath $(or $(RELEASE_DIR),dist))' dist

.PHONY: push
push: ## Push the image to IMAGE, and write manifests for it into dist/pushed/
	@$(if $(filter file,$(origin IMAGE)),$(error Say where to push: make push IMAGE=registry.example/mooring))
	@$(RELEASE) -out '$(CURDIR)/dist/pushed' push

.PHONY: lint-manifests
lint-manifests: $(HELM) $(ACTIONLINT)
	$(HELM) lint --strict --quiet manifests/chart
	$(ACTIONLINT)

$(ACTIONLINT):
	$(call from-conda,actionlint=$(ACTIONLINT_VERSION)) || GOBIN=$(@D) go install github.com/rhysd/actionlint/cmd/actionlint@v$(ACTIONLINT_VERSION)

$(HELM):
	$(call from-conda,kubernetes-helm=$(HELM_VERSION)) || GOBIN=$(@D) go install helm.sh/helm/v4/cmd/helm@v$(HELM_VERSION)

$(CONTROLLER_GEN):
	go build -C tools -o $@ sigs.k8s.io/controller-tools/cmd/controller-gen

$(GOLANGCI_LINT):
	$(call from-conda,golangci-lint=$(GOLANGCI_LINT_VERSION)) || go build -C tools -o $@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint

.PHONY: packages
packages: ## Install the Debian packages that the lab and the tests need
	@test/lab/packages.sh test
	@[ -x $(CLOUD_INIT) ] || ! command -v apt-get >/dev/null || tools/unpack-cloud-init.sh $(CLOUD_INIT)

.PHONY: tools
tools: ## Fetch Kubernetes, etcd, CoreDNS and konnectivity into the cache (KUBE_VERSION, KUBE_BIN_DIR)
	@go run ./test/lab/cmd/fetch

.PHONY: bin/lab-echo
bin/lab-echo:
	@go build -ldflags=-s -o $@ ./test/lab/cmd/echo

.PHONY: bin/lab-flux
bin/lab-flux:
	@go build -C tools/flux -ldflags=-s -o '$(CURDIR)/$@' .

NODES ?= 5000
ROUNDS ?= 5
BENCH ?= ColdStart Admission Coordinator Sites Status Join AgentAtRest AgentInspection ProbesAtRest $(NETWORK_BENCH)
NETWORK_BENCH := PodNetwork JoinCommand Uplink

.PHONY: bench
bench: tools ## Measure speed and memory beside their floors, in about an hour; needs root on Linux (BENCH, NODES, ROUNDS)
	@test/lab/packages.sh test
	@for name in $(BENCH); do go test -run '^$$' -bench "^Benchmark$$name$$" -benchtime 1x -timeout 1h \
		$$([[ ' $(NETWORK_BENCH) ' = *" $$name "* ]] && echo ./test/bench/network || echo ./test/bench -nodes $(NODES) -rounds $(ROUNDS)); done

SEEDS ?= 10

.PHONY: soak
soak: tools ## Run the coordinator through every fault, with more seeds (SEEDS)
	CGO_ENABLED=1 go test -race -count=1 -timeout 2h -run Faults ./coordinator -seed $$RANDOM -soak $(SEEDS)
	go test -count=1 -timeout 1h -run Model ./internal/plan -seed $$RANDOM -histories 500

# A count of inputs, since Go before 1.27 can fail a run at the end of a duration (go.dev/issue/75804).
# Without the limit on minimising, a parser with long seeds spends its whole run on that.
FUZZTIME ?= 100000x

.PHONY: fuzz
fuzz: ## Fuzz each parser in turn (FUZZTIME); make test runs only their seeds
	@git grep -oE '^func Fuzz\w+' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		echo "$$name"; go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x "./$$(dirname "$$file")"; \
	done
