# The recipes of docs/recipes.md, with real toolchains.

RECIPE_PACKAGES :=

.PHONY: test-recipes

test-recipes:
	@scripts/install-packages $(RUN_PACKAGES) $(TEST_PACKAGES) $(RECIPE_PACKAGES)
	scripts/as-root scripts/with-docker go test -count=1 -timeout 60m -tags recipes -run '^TestRecipe' $(GOTESTFLAGS) ./e2e

# The slow tests of init serve these as a Maven repository.
SLOW_PACKAGES += junit4 libmaven-compiler-plugin-java libmaven-resources-plugin-java libsurefire-java
