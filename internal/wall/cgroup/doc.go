// Package cgroup reads a sandbox's limits and usage from the host's side of the
// kernel, where neither the engine nor the sandbox has a say.
package cgroup
