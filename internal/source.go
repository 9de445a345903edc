// Package internal carries the guest's source, which spans several of the
// packages below it. Only a parent directory can embed them all.
package internal

import "embed"

// GuestSource is every package that the guest imports from this module.
//
//go:embed guest/pid1/*.go guest/probe/*.go wall/evidence/*.go wall/wire/*.go disk/tarball/*.go
var GuestSource embed.FS
