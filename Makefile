# demo, test and bench need Debian with Go, Node and make, and root or sudo; test and bench also micromamba.
# They install what else is missing, and say so.

GOTESTFLAGS ?=
BENCH ?= .

# Each is PACKAGE, or COMMAND:PACKAGE where a command from any source will do.
# The files in mk/ add to these.
RUN_PACKAGES := ca-certificates git:git mmdebstrap:mmdebstrap npm:npm runc:runc
TEST_PACKAGES := busybox-static chromium:chromium cmark-gfm:cmark-gfm curl:curl \
	fonts-dejavu-core ip:iproute2 jq:jq openssl:openssl python3
BENCH_PACKAGES :=
SLOW_PACKAGES :=

.PHONY: build demo test test-unit test-slow bench lint clean

build:
	go build -o bin/sandboxrun ./cmd/sandboxrun

-include mk/*.mk

demo: build
	@scripts/install-packages $(RUN_PACKAGES)
	scripts/as-root bin/sandboxrun demo --engine oci

test:
	@scripts/install-packages $(RUN_PACKAGES) $(TEST_PACKAGES)
	scripts/as-root scripts/with-docker scripts/with-apiserver go test -count=1 -timeout 30m -tags integration $(GOTESTFLAGS) ./...

# Needs no root, engine or network: only git, and a C compiler for -race.
test-unit:
	GORACE=atexit_sleep_ms=0 go test -count=1 -race -vet=off $(GOTESTFLAGS) $$(go list ./... | grep -v /e2e)

# Tests with real toolchains, databases and clients, which are too slow for make test.
test-slow:
	@scripts/install-packages $(RUN_PACKAGES) $(TEST_PACKAGES) $(SLOW_PACKAGES)
	scripts/as-root scripts/with-docker go test -count=1 -timeout 60m -tags slow -run '^TestSlow' $(GOTESTFLAGS) ./e2e

# One package at a time, so that no benchmark competes with another.
bench:
	@scripts/install-packages $(RUN_PACKAGES) $(TEST_PACKAGES) $(BENCH_PACKAGES)
	scripts/as-root scripts/with-docker scripts/with-apiserver go test -p 1 -timeout 60m -run '^$$' -bench '$(BENCH)' ./...

lint:
	go build ./...
	go vet ./...
	GOOS=darwin go vet ./...
	scripts/golangci-lint run ./...

clean:
	rm -rf bin dist
