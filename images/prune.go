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
)

// An Item is one thing in the cache.
type Item struct {
	// Kind is "agent" for a CLI, "default" for a build of the default image,
	// "rootfs" for an unpacked image, "derived" for what sandboxes have added to
	// one, or "docker" for an image that we gave a Docker daemon.
	Kind string `json:"kind"`
	// ID is a version with an architecture, or a digest.
	ID string `json:"id"`
	// Names are those by which an unpacked image was asked for.
	Names []string `json:"names,omitempty"`
	// Size is the sum of its files' sizes in bytes.
	Size    int64     `json:"size"`
	Created time.Time `json:"created"`
	// Current is true for what a run with the default policy needs.
	Current bool `json:"current"`
}

var kinds = []string{agentKind, defaultKind, rootfsKind}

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
			items = append(items, describe(kind, e, records)...)
		}
	}
	return items, nil
}

// Prune removes what is not Current, or with all everything, and returns it.
// An image that is open or being made stays.
func Prune(all bool) ([]Item, error) {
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
			gone, err := prune(e, describe(kind, e, records), all)
			if err != nil {
				return removed, err
			}
			removed = append(removed, gone...)
		}
	}
	return removed, forgetNames(records, removed)
}

// prune returns those of the entry's items that it removed.
func prune(e entry, items []Item, all bool) ([]Item, error) {
	remove := e.remove
	if len(items) > 0 && items[0].Current && !all {
		items = items[1:]
		remove = e.removeDerived
	}
	if done, err := remove(); !done || err != nil {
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

// describe returns nothing for an incomplete entry, and after an image what was derived from it.
func describe(kind string, e entry, records map[string]nameRecord) []Item {
	info, err := os.Stat(e.dir)
	if err != nil {
		return nil
	}
	item := Item{Kind: kind, ID: info.Name(), Created: info.ModTime()}
	for _, record := range records {
		if record.Digest.Hex == item.ID {
			item.Names = append(item.Names, record.Name)
		}
	}
	slices.Sort(item.Names)
	item.Current = slices.Contains(item.Names, Default) ||
		strings.HasPrefix(item.ID, AgentVersion+"-") || strings.HasPrefix(item.ID, recipeDigest+"-")

	counted := inodes{}
	if kind != rootfsKind {
		item.Size = counted.add(e.dir)
		return []Item{item}
	}
	item.Size = counted.add(e.path(rootfsDir))
	derived := Item{Kind: derivedKind, ID: item.ID, Names: item.Names, Created: item.Created}
	for _, d := range e.derived() {
		derived.Size += counted.add(d.dir)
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
		if slices.ContainsFunc(removed, func(item Item) bool { return item.Kind == rootfsKind && item.ID == record.Digest.Hex }) {
			errs = append(errs, os.RemoveAll(path))
		}
	}
	return errors.Join(errs...)
}
