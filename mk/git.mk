# The real git filters that the tests run. docs/git.md describes them.

TEST_PACKAGES += git-lfs:git-lfs git-crypt:git-crypt
