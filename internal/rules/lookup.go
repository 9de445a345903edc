package rules

import (
	"regexp"
	"slices"
)

var plainProgram = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.+-]*$`)

// Programs returns the names that the line's shell must find, as built-ins or in the PATH that it
// starts with. It errs towards fewer: a line that may change PATH has none, and a name that it
// defines, tests for or gives to a launcher such as npx is left out.
func (f *Files) Programs() []string {
	if len(f.searched) > 1 || f.sources {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(f.called), func(name string) bool {
		return !plainProgram.MatchString(name) || slices.Contains(f.optional, name)
	})
}

// noteCall notes what one simple command means for Programs.
func (f *Files) noteCall(args []string) {
	switch name := args[0]; {
	case name == "." || name == "source" || name == "eval":
		f.sources = true
	case name == "type" || name == "which" || name == "hash", name == "command" && slices.Contains(args, "-v"):
		f.optional = append(f.optional, args[1:]...)
	case f.launched == 0:
		f.called = append(f.called, name)
	}
}
