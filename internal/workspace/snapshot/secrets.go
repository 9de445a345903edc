package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// minSecret is the length of the shortest value that is looked for. A test
// database's password, such as "postgres", is a word in many packages.
const minSecret = 12

// FindSecret returns the path of an entry whose name, content or target holds one of the secrets, or "".
func (s Source) FindSecret(ctx context.Context, secrets []string) (string, error) {
	f := NewFinder(secrets)
	if len(f.secrets) == 0 {
		return "", nil
	}
	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	for dir, n := range s.Tree.Root.Below(".") {
		name := tree.Join(dir, n.Name)
		found := f.In([]byte(name + "\x00" + n.Link))
		if !found && n.IsRegular() {
			found, err = f.InFile(root, name)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return "", err
		}
		if found {
			return name, nil
		}
	}
	return "", nil
}

// A Finder looks for secrets, in one place at a time.
type Finder struct {
	secrets [][]byte
	longest int
	buffer  []byte
}

// NewFinder leaves out the secrets that are too short to tell from words.
func NewFinder(secrets []string) *Finder {
	var f Finder
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			f.secrets = append(f.secrets, []byte(secret))
			f.longest = max(f.longest, len(secret))
		}
	}
	return &f
}

// In reports whether data holds a secret.
func (f *Finder) In(data []byte) bool {
	return slices.ContainsFunc(f.secrets, func(secret []byte) bool { return bytes.Contains(data, secret) })
}

// InFile reports whether a file's content holds a secret.
func (f *Finder) InFile(root *os.Root, name string) (bool, error) {
	if len(f.secrets) == 0 {
		return false, nil
	}
	if f.buffer == nil {
		f.buffer = make([]byte, f.longest+256<<10)
	}
	file, err := tree.OpenForced(root, name)
	if err != nil {
		return false, err
	}
	defer file.Close()
	// The pieces overlap, so that no secret is cut in two.
	for offset := int64(0); ; offset += int64(len(f.buffer) - f.longest) {
		size, err := file.ReadAt(f.buffer, offset)
		switch {
		case f.In(f.buffer[:size]):
			return true, nil
		case errors.Is(err, io.EOF):
			return false, nil
		case err != nil:
			return false, err
		}
	}
}
