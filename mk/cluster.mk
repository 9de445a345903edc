# The tests that need a Kubernetes node, which runs in an emulated machine.

.PHONY: test-cluster

test-cluster:
	@scripts/install-packages $(RUN_PACKAGES) $(TEST_PACKAGES)
	scripts/as-root env CLUSTER_TESTS='$(value CLUSTER_TESTS)' scripts/with-docker scripts/with-cluster scripts/cluster/test
