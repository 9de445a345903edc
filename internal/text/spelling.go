package text

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxCompared bounds the edit distance's cost, which is quadratic.
const maxCompared = 64

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

func fold(s string) string { return separators.Replace(strings.ToLower(s)) }

// SameName reports whether two names differ only in letter case and word
// separators, as max_turns, max-turns and maxTurns do.
func SameName(a, b string) bool { return a == b || fold(a) == fold(b) }

// FindName returns the valid name that is the SameName as typed.
func FindName[S ~string](typed string, valid []S) (S, bool) {
	folded := fold(typed)
	for _, name := range valid {
		if fold(string(name)) == folded {
			return name, true
		}
	}
	return "", false
}

// Nearest returns the valid name that takes the fewest edits to reach, and their number.
func Nearest[S ~string](typed string, valid []S) (nearest S, edits int) {
	folded := fold(typed[:min(len(typed), maxCompared)])
	for i, name := range valid {
		if d := levenshtein.ComputeDistance(folded, fold(string(name))); i == 0 || d < edits {
			nearest, edits = name, d
		}
	}
	return nearest, edits
}

// Suggest words the fix for a name that is not valid.
func Suggest[S ~string](typed string, valid []S) string {
	nearest, edits := Nearest(typed, valid)
	if edits <= 2 {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	names := make([]string, len(valid))
	for i, name := range valid {
		names[i] = string(name)
	}
	return fmt.Sprintf("the nearest is %q; valid here: %s", nearest, strings.Join(names, ", "))
}
