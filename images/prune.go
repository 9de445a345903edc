package images

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/snapshot"
)

// An Item is one thing in the cache.
type Item struct {
	// Kind is "agent" for a CLI, "default" for a build of the default image,
	// "rootfs" for an unpacked image, "derived" for what sandboxes have added to
	// one, "packages" for a layer of them, "downloads" and "micromamba" for what
	// those are made with, "snapshot" for what a set-up left, or "docker"
	// for an image that we gave a Docker daemon.
	Kind string `json:"kind"`
	// ID is a version with an architecture, or a digest.
	ID string `json:"id"`
	// Names are those by which it was asked for, or a snapshot's workdir.
	Names []string `json:"names,omitempty"`
	// Size is the sum of its files' sizes in bytes.
	Size    int64     `json:"size"`
	Created time.Time `json:"created"`
	// Used is when a run last needed it.
	Used time.Time `json:"used"`
	// Current is true for what a run with the default policy needs.
	Current bool `json:"current"`
}

// A Selection says what to prune. The zero value is all that is not Current.
type Selection struct {
	// All takes what is Current too.
	All bool
	// OlderThan spares what was used within that time.
	OlderThan time.Duration
	// DryRun only tells what would be removed.
	DryRun bool
}

// Takes reports whether the item is to go.
func (s Selection) Takes(item Item) bool {
	return (s.All || !item.Current) && (s.OlderThan == 0 || time.Since(item.Used) > s.OlderThan)
}

var kinds = []string{agentKind, defaultKind, rootfsKind, packagesKind, downloadsKind, micromambaKind, snapshot.Kind}

// List returns what is cached.
func List() ([]Item, error) {
	records, err := nameRecords()
	if err != nil {
		return nil, err
	}
	items := []Item{}
	for _, kind := range kinds {
		entries, err := entriesOf(kind)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if item, complete := describe(kind, e, records); complete {
				items = append(items, measure(item, e, e.derived())...)
			}
		}
	}
	return items, nil
}

// HasAgent reports whether the pinned CLI is cached. Unlike [List], it measures nothing.
func HasAgent() bool {
	entries, _ := entriesOf(agentKind)
	return slices.ContainsFunc(entries, func(e entry) bool {
		item, complete := describe(agentKind, e, nil)
		return complete && item.Current
	})
}

// Prune removes what is not Current, or with all everything, and returns it.
// An image that is open or being made stays.
func Prune(all bool) ([]Item, error) { return PruneSelected(Selection{All: all}) }

// PruneSelected is Prune for what s takes.
func PruneSelected(s Selection) ([]Item, error) {
	records, err := nameRecords()
	if err != nil {
		return nil, err
	}
	removed := []Item{}
	for _, kind := range kinds {
		entries, err := entriesOf(kind)
		if err != nil {
			return removed, err
		}
		for _, e := range entries {
			gone, err := s.prune(kind, e, records)
			if err != nil {
				return removed, err
			}
			removed = append(removed, gone...)
		}
	}
	if s.DryRun {
		return removed, nil
	}
	return removed, forgetNames(records, removed)
}

// prune returns those of the entry's items that it removed.
func (s Selection) prune(kind string, e entry, records map[string]nameRecord) (items []Item, err error) {
	item, complete := describe(kind, e, records)
	var done bool
	switch {
	case !complete:
		_, err = e.remove(s.DryRun)
	case s.Takes(item):
		items = measure(item, e, e.derived())
		done, err = e.remove(s.DryRun)
	case kind == rootfsKind:
		old := slices.DeleteFunc(e.derived(), func(d entry) bool { return !s.Takes(Item{Used: d.lastUsed()}) })
		items = measure(item, e, old)[1:]
		done, err = e.removeDerived(old, s.DryRun)
	}
	if !done || err != nil {
		return nil, err
	}
	return items, nil
}

// entriesOf also returns the entries of which only a partial copy is left.
func entriesOf(kind string) ([]entry, error) {
	parent, err := disk.CacheDir(kind, cacheVersion)
	if err != nil {
		return nil, err
	}
	return entriesIn(parent, "")
}

func entriesIn(parent, prefix string) ([]entry, error) {
	files, err := os.ReadDir(parent)
	var entries []entry
	for _, file := range files {
		e := entry{dir: filepath.Join(parent, strings.TrimSuffix(file.Name(), partialSuffix))}
		if file.IsDir() && strings.HasPrefix(file.Name(), prefix) && !slices.Contains(entries, e) {
			entries = append(entries, e)
		}
	}
	return entries, err
}

// describe gives all but the size.
func describe(kind string, e entry, records map[string]nameRecord) (item Item, complete bool) {
	info, err := os.Stat(e.dir)
	if err != nil {
		return item, false
	}
	item = Item{Kind: kind, ID: info.Name(), Created: info.ModTime(), Used: e.lastUsed()}
	for _, record := range records {
		if record.Digest.Hex == item.ID {
			item.Names = append(item.Names, record.Name)
		}
	}
	if kind == snapshot.Kind {
		workdir, _ := os.ReadFile(e.path(snapshot.WorkdirFile)) // another prune may be removing it
		item.Names = []string{string(workdir)}
	}
	slices.Sort(item.Names)
	item.Names = slices.Compact(item.Names)
	item.Current = slices.Contains(item.Names, Default) ||
		strings.HasPrefix(item.ID, AgentVersion+"-") || strings.HasPrefix(item.ID, recipeDigest+"-")
	return item, true
}

// measure returns the item with its size, and after it one for the roots that were derived from it, if any.
func measure(item Item, e entry, roots []entry) []Item {
	counted := inodes{}
	if item.Kind != rootfsKind {
		item.Size = counted.add(e.dir)
		return []Item{item}
	}
	item.Size = counted.add(e.path(rootfsDir))
	derived := Item{Kind: derivedKind, ID: item.ID, Names: item.Names, Created: item.Created}
	for _, d := range roots {
		derived.Size += counted.add(d.dir)
		if used := d.lastUsed(); used.After(derived.Used) {
			derived.Used = used
		}
	}
	if derived.Size == 0 {
		return []Item{item}
	}
	return []Item{item, derived}
}

// inodes counts a file once, however many links it has.
type inodes map[uint64]bool

// add returns the size of the files under dir that are new to it. What another
// prune removes meanwhile just goes uncounted.
func (seen inodes) add(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			if inode := info.Sys().(*syscall.Stat_t).Ino; !seen[inode] {
				seen[inode] = true
				size += info.Size()
			}
		}
		return nil
	})
	return size
}

// nameRecords returns the readable records by their paths.
func nameRecords() (map[string]nameRecord, error) {
	dir, err := disk.CacheDir(namesKind, cacheVersion)
	if err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	records := map[string]nameRecord{}
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		var record nameRecord
		if readJSON(path, &record) == nil {
			records[path] = record
		}
	}
	return records, err
}

func forgetNames(records map[string]nameRecord, removed []Item) error {
	var errs []error
	for path, record := range records {
		if slices.ContainsFunc(removed, func(item Item) bool { return item.Kind != derivedKind && item.ID == record.Digest.Hex }) {
			errs = append(errs, os.RemoveAll(path))
		}
	}
	return errors.Join(errs...)
}
