//go:build !linux

package cgroup

import (
	"errors"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// Read fails: only Linux has cgroups.
func Read(int) (evidence.Cgroup, error) { return evidence.Cgroup{}, errors.ErrUnsupported }

// Contents fails too.
func Contents(int) (map[string]string, []int, error) { return nil, nil, errors.ErrUnsupported }
