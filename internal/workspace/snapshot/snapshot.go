// Package snapshot stores what set-ups left: HOME, and the parts of the workdir that git ignores.
//
// A snapshot never changes. It is an entry of the cache like those of package
// images, which lists and prunes it, and its name is its key and the time of its making.
package snapshot

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// Kind names the snapshots' directory in the cache, and WorkdirFile the file in each that holds its workdir's path.
const (
	Kind        = "snapshot"
	WorkdirFile = "workdir"
)

const (
	indexFile     = "index"
	partialSuffix = ".partial"
	useSuffix     = ".use"
)

// A Snapshot is safe from pruning until it is closed.
type Snapshot struct {
	Dir string
	Manifest
	// Tree lists Files, so that no run has to.
	Tree *tree.Tree

	use *disk.Lock
}

// A Manifest says what a snapshot holds.
type Manifest struct {
	// Image identifies the image and the packages on which the set-up ran.
	Image string
	// Parts are the ignored files and folders. All else in Tree is a directory on the way to one, or an empty one.
	Parts []string
}

// Files returns the directory that holds the workdir's share.
func (s *Snapshot) Files() string { return filepath.Join(s.Dir, "files") }

// Home returns the directory that holds HOME.
func (s *Snapshot) Home() string { return filepath.Join(s.Dir, "home") }

// Hold returns another lock that keeps the snapshot.
func (s *Snapshot) Hold(ctx context.Context) (*disk.Lock, error) {
	return disk.ShareLock(ctx, s.Dir+useSuffix)
}

// Close lets the snapshot be pruned. It may be called on nil.
func (s *Snapshot) Close() {
	if s != nil {
		_ = s.use.Close()
	}
}

// A Shelf holds the snapshots of one key. Only the newest counts.
type Shelf struct{ dir, key string }

// Open returns the shelf of a key.
func Open(key string) (Shelf, error) {
	dir, err := disk.CacheDir(Kind, "v1")
	return Shelf{dir, key}, err
}

// list returns the key's directories, oldest first.
func (s Shelf) list() []string {
	entries, _ := os.ReadDir(s.dir) // Add reports a bad directory
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), s.key) {
			dirs = append(dirs, filepath.Join(s.dir, entry.Name()))
		}
	}
	return dirs
}

// Newest returns nil if there is no snapshot, or only a damaged one.
func (s Shelf) Newest(ctx context.Context) *Snapshot {
	dirs := slices.DeleteFunc(s.list(), func(dir string) bool { return strings.HasSuffix(dir, partialSuffix) })
	if len(dirs) == 0 {
		return nil
	}
	found := &Snapshot{Dir: dirs[len(dirs)-1]}
	var err error
	if found.use, err = found.Hold(ctx); err != nil || found.read() != nil {
		found.Close()
		return nil
	}
	_ = os.Chtimes(found.use.Path, time.Time{}, time.Now()) // for prune --older-than
	return found
}

func (s *Snapshot) read() error {
	data, err := os.ReadFile(filepath.Join(s.Dir, indexFile))
	if err != nil {
		return err
	}
	unread := bytes.NewBuffer(data)
	if err := gob.NewDecoder(unread).Decode(&s.Manifest); err != nil {
		return err
	}
	s.Tree = &tree.Tree{}
	if s.Tree.Root, err = tree.Decode(unread.Bytes()); err != nil {
		return err
	}
	paths := []string{s.Home()}
	for _, part := range s.Parts {
		paths = append(paths, filepath.Join(s.Files(), part))
	}
	for _, path := range paths {
		if _, err := os.Lstat(path); err != nil {
			return err
		}
	}
	return nil
}

// Lock waits for the turn to add a snapshot, and calls waiting if another has it.
func (s Shelf) Lock(ctx context.Context, waiting func()) (*disk.Lock, error) {
	return disk.WaitLock(ctx, filepath.Join(s.dir, s.key+".lock"), waiting)
}

// A Source is a directory that is to go into a snapshot, and the part of it to keep.
type Source struct {
	Dir  string
	Tree *tree.Tree
}

// Add makes a snapshot, which uses up the sources, and removes the older ones that no run needs. The caller holds the lock.
func (s Shelf) Add(ctx context.Context, workdir string, manifest Manifest, files, home Source) (*Snapshot, error) {
	older := s.list()
	made := &Snapshot{Dir: filepath.Join(s.dir, fmt.Sprintf("%s%016x", s.key, time.Now().UnixNano())), Manifest: manifest}
	var err error
	if made.use, err = made.Hold(ctx); err != nil {
		return nil, err
	}
	partial := &Snapshot{Dir: made.Dir + partialSuffix, Manifest: manifest}
	if err = partial.write(ctx, workdir, files, home); err == nil {
		err = os.Rename(partial.Dir, made.Dir)
	}
	if err != nil {
		made.Close()
		return nil, errors.Join(fmt.Errorf("store the set-up's snapshot: %w", err), tree.RemoveAll(partial.Dir))
	}
	made.Tree = partial.Tree
	for _, dir := range older {
		removeUnused(strings.TrimSuffix(dir, partialSuffix))
	}
	return made, nil
}

func (s *Snapshot) write(ctx context.Context, workdir string, files, home Source) (err error) {
	if err := os.Mkdir(s.Dir, 0o700); err != nil {
		return err
	}
	if s.Tree, err = files.move(ctx, s.Files()); err != nil {
		return err
	}
	if _, err := home.move(ctx, s.Home()); err != nil {
		return err
	}
	var index bytes.Buffer
	if err := errors.Join(gob.NewEncoder(&index).Encode(s.Manifest), s.Tree.Root.Encode(&index)); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(s.Dir, indexFile), index.Bytes(), 0o600),
		os.WriteFile(filepath.Join(s.Dir, WorkdirFile), []byte(workdir), 0o600),
	)
}

// move copies if the cache is on another file system than the state directory.
func (s Source) move(ctx context.Context, to string) (*tree.Tree, error) {
	err := os.Rename(s.Dir, to)
	if errors.Is(err, syscall.EXDEV) {
		return tree.Copy(ctx, s.Tree, s.Dir, to, s.Tree.Owner, nil)
	}
	return s.Tree, err
}

// removeUnused leaves what it cannot remove to prune.
func removeUnused(dir string) {
	lock, err := disk.TryLock(dir + useSuffix)
	if err != nil {
		return
	}
	defer lock.Close()
	_ = os.Rename(dir, dir+partialSuffix) // were we killed half-way, the rest must not look complete
	_ = tree.RemoveAll(dir + partialSuffix)
	_ = os.Remove(lock.Path)
}
