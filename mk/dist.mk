# Releases and generated docs. docs/releases.md describes them.

TEST_PACKAGES += shellcheck:shellcheck

.PHONY: dist test-dist docs vuln

dist:
	scripts/dist.sh

# Runs the demo from this machine's archive, and from go install.
test-dist:
	@scripts/install-packages $(RUN_PACKAGES)
	scripts/as-root scripts/with-docker go test -count=1 -timeout 30m -tags dist -run '^TestDist' ./e2e

docs:
	go run ./internal/cli/manual reference docs/commands.md

vuln:
	go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 ./...
