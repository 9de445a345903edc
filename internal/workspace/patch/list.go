package patch

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"regexp"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// A Listing is what a patch names.
type Listing struct {
	// Paths are those that it reads or writes.
	Paths []string
	// Results holds the id of what each file became in the run.
	Results map[string]bool
}

var indexLine = regexp.MustCompile(`^index [0-9a-f]+\.\.([0-9a-f]+)\s`)

// List reads a patch without applying it.
func List(ctx context.Context, name string) (Listing, error) {
	file, err := os.Open(name)
	if err != nil {
		return Listing{}, err
	}
	defer file.Close()
	a := &applier{Application: Application{File: name}}
	if a.patch, err = body(file); err != nil || a.patch.Size() == 0 {
		return Listing{}, err
	}
	dir, remove, err := disk.TempDir()
	if err != nil {
		return Listing{}, err
	}
	defer remove()
	if a.scratch, err = newScratch(dir); err != nil {
		return Listing{}, err
	}
	listing := Listing{Results: map[string]bool{}}
	if listing.Paths, err = a.paths(ctx); err != nil {
		return Listing{}, err
	}
	for lines := bufio.NewReader(a.patch); ; {
		line, err := lines.ReadBytes('\n')
		if match := indexLine.FindSubmatch(line); match != nil {
			listing.Results[string(match[1])] = true
		}
		if errors.Is(err, io.EOF) {
			return listing, nil
		} else if err != nil {
			return Listing{}, err
		}
	}
}
