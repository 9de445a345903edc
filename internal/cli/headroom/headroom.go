// Package headroom puts off a program's first garbage collection, of which a
// start would otherwise have three. Go initialises packages in the order of their
// paths, so this also precedes the libraries that allocate most in their init.
package headroom

import (
	"runtime"
	"runtime/debug"
)

func init() {
	// The first collection comes at 4 MB times this percentage.
	const first = 250
	usual := debug.SetGCPercent(first)
	// Large enough not to share a block with other objects.
	runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
}
