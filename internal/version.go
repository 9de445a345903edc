package internal

import "runtime/debug"

const module = "github.com/sandboxrun/sandboxrun"

// release is set by the linker in release builds.
var release string

// Version returns the release, else the module's version, else "devel".
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
}
