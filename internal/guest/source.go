package guest

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal"
)

var (
	//go:embed guest.mod
	goMod []byte
	//go:embed guest.sum
	goSum []byte
)

// source returns the files of a module that holds the guest alone.
func source() map[string][]byte {
	files := map[string][]byte{"go.mod": goMod, "go.sum": goSum}
	_ = fs.WalkDir(internal.GuestSource, ".", func(path string, entry fs.DirEntry, _ error) error {
		if !entry.IsDir() && !strings.HasSuffix(path, "_test.go") {
			files["internal/"+path], _ = internal.GuestSource.ReadFile(path)
		}
		return nil
	})
	return files
}

var digest = sync.OnceValue(func() string {
	files := source()
	sum := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		fmt.Fprintf(sum, "%s %d\n%s", name, len(files[name]), files[name])
	}
	return fmt.Sprintf("%.12x", sum.Sum(nil))
})
