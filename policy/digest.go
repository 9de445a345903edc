package policy

import (
	"crypto/sha256"
	"fmt"
	"io"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

// Digest identifies the policy by its content. Comments, layout, the spelling
// of sizes and the place of the file do not change it.
func (p *Policy) Digest() string {
	q := *p
	q.Version = 0
	if p.File != "" {
		dir := filepath.Dir(p.File) + string(filepath.Separator)
		if kind, path, ok := imagePath(q.Image); ok {
			q.Image = kind + strings.TrimPrefix(path, dir)
		}
		q.Agent.OutputSchema = strings.TrimPrefix(q.Agent.OutputSchema, dir)
	}
	hash := sha256.New()
	writeKeys(hash, "", reflect.ValueOf(q))
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}

// writeKeys writes only the keys that are set, so that a release that adds a key keeps every digest.
func writeKeys(w io.Writer, key string, v reflect.Value) {
	if v.IsZero() {
		return
	}
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Struct:
		for _, field := range yamlfile.Fields(v.Type()) {
			writeKeys(w, yamlfile.Join(key, field.Name), v.Field(field.Index))
		}
	case reflect.Slice:
		// An empty list of tools differs from none given.
		fmt.Fprintf(w, "%q list\n", key)
		for i := range v.Len() {
			writeKeys(w, yamlfile.Index(key, i), v.Index(i))
		}
	case reflect.Map:
		names := v.MapKeys()
		slices.SortFunc(names, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, name := range names {
			fmt.Fprintf(w, "%q has %q\n", key, name)
			writeKeys(w, yamlfile.Join(key, name.String()), v.MapIndex(name))
		}
	default:
		fmt.Fprintf(w, "%q %#v\n", key, v)
	}
}
