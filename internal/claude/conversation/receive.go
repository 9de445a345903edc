package conversation

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

const (
	maxEntry         = 64 << 20
	maxConversations = 100
)

// Receive stores what the guest's follow command prints, until in ends. place
// names the file for a session id, or "" to leave that one out. clean is given
// each entry, which is valid JSON. After an error, what came before is kept.
func Receive(in io.Reader, place func(id string) string, clean func(id string, entry []byte) []byte) (err error) {
	r := receiver{place: place, files: map[string]*renameio.PendingFile{}}
	defer func() { err = errors.Join(err, r.close()) }()
	lines := bufio.NewScanner(in)
	total := 0
	lines.Buffer(nil, maxEntry)
	for err == nil && lines.Scan() {
		line := lines.Bytes()
		total += len(line)
		switch {
		case total > maxBytes:
			err = fmt.Errorf("it is larger than %d MiB", maxBytes>>20)
		case len(line) > 0 && line[0] != '{':
			err = r.obey(string(line))
		case r.file != nil && json.Valid(line):
			_, err = fmt.Fprintf(r.file, "%s\n", clean(r.id, line))
		}
	}
	return errors.Join(err, lines.Err())
}

type receiver struct {
	place func(id string) string
	files map[string]*renameio.PendingFile
	// file gets the entries. If destination is set, it is still to replace what is there.
	file            *renameio.PendingFile
	id, destination string
}

func (r *receiver) obey(line string) (err error) {
	verb, name, _ := strings.Cut(line, " ")
	id := strings.TrimSuffix(name, Extension)
	r.id = id
	switch verb {
	case "+":
		r.file = r.files[id]
		r.destination = ""
	case "!":
		r.file = nil
		r.destination = ""
		if IsID(id) {
			return r.begin(id)
		}
	case ".":
		// An earlier copy gives way only to a whole one.
		if r.destination != "" {
			err = os.Rename(r.file.Name(), r.destination)
		}
		r.file = nil
		r.destination = ""
	}
	return err
}

func (r *receiver) begin(id string) error {
	path := r.place(id)
	if path == "" {
		return nil
	}
	if earlier := r.files[id]; earlier != nil {
		_ = earlier.Cleanup() // its temporary name has gone, as a rule
	} else if len(r.files) == maxConversations {
		return fmt.Errorf("there are more than %d conversations", maxConversations)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o644))
	if err != nil {
		return err
	}
	r.files[id] = file
	r.file = file
	r.destination = path
	return nil
}

func (r *receiver) close() (err error) {
	for _, file := range r.files {
		if failure := file.Cleanup(); !errors.Is(failure, os.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
