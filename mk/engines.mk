# Runtimes and the soak. docs/engines.md describes them.

TEST_PACKAGES += crun:crun gcc:gcc gpg:gpg gpg-agent:gpg-agent libc6-dev runsc:runsc socat:socat

.PHONY: soak

soak:
	@scripts/install-packages $(RUN_PACKAGES) $(TEST_PACKAGES)
	scripts/as-root scripts/with-docker env E2E_SOAK=500 go test -count=1 -timeout 60m -v -run '^TestSoak' ./e2e
