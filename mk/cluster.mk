# The tests that need a Kubernetes node, which runs in an emulated machine.

.PHONY: test-cluster

test-cluster:
	@scripts/install-packages $(RUN_PACKAGES) $(TEST_PACKAGES)
	scripts/as-root scripts/with-cluster scripts/cluster/test
