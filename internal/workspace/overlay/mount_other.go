//go:build !linux

package overlay

import "errors"

func mount(_, _ string) error { return errors.ErrUnsupported }

func unmount(string) {}
