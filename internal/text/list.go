package text

import (
	"fmt"
	"strings"
)

// FirstFew lists names, or the first ten and how many more there are.
func FirstFew(names []string) string {
	const few = 10
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}
