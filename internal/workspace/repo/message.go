package repo

import (
	"fmt"
	"slices"
	"strings"
)

// Label starts a message about the repository.
func (r *Repo) Label() string {
	if r.Path == "." {
		return "git: "
	}
	return "git in " + r.Path + ": "
}

// List names files or refs in a message: each once, in order, and only the first of many.
func List(names []string) string {
	const limit = 20
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > limit {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
	}
	return strings.Join(names, ", ")
}

func short(ref string) string {
	return strings.TrimPrefix(strings.TrimPrefix(ref, "refs/"), "heads/")
}
