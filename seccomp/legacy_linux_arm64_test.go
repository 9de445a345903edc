//go:build integration

package seccomp_test

// arm64 has only the calls that take a directory descriptor.
var legacyCalls []call
