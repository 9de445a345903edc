//go:build !linux

package docker

import "github.com/docker/docker/api/types/system"

// isLocal is false: the containers' kernel is that of a virtual machine.
func isLocal(string, system.Info) bool { return false }

func sharesMounts(string) bool { return false }
