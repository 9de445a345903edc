package repo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

// An entry is one record of git's index, whose format is in gitformat-index(5).
// We read it ourselves: no git command prints its stat data in a stable form,
// and the index that a sandbox wrote is not for the host's git to open.
type entry struct {
	path string
	// id holds the raw bytes.
	id           string
	mode, stage  uint32
	ctime, mtime int64
	size         int64
	intentToAdd  bool
}

func (e entry) difference() git.Difference {
	return git.Difference{Path: e.path, Mode: fmt.Sprintf("%06o", e.mode), ID: fmt.Sprintf("%x", e.id)}
}

var (
	errIndexDamaged = errors.New("git's index is damaged")
	errIndexPartial = errors.New("git's index is split or sparse")
)

func uint32At(data string, i int) uint32 { return binary.BigEndian.Uint32([]byte(data[i : i+4])) }

// idSize is the length of the repository's object ids in bytes.
func (r *Repo) idSize() int {
	if r.Config.Get("extensions.objectformat") == "sha256" {
		return 32
	}
	return 20
}

// noID is the id that names no object.
func (r *Repo) noID() string { return strings.Repeat("00", r.idSize()) }

// readIndex visits the entries of an index file in order. "" is an index with none.
func readIndex(data string, idSize int, visit func(entry)) error {
	const headerSize = 12
	if data == "" {
		return nil
	}
	if len(data) < headerSize+idSize || data[:4] != "DIRC" || uint32At(data, 4) < 2 || uint32At(data, 4) > 4 {
		return errIndexDamaged
	}
	in := indexReader{rest: data[headerSize : len(data)-idSize], idSize: idSize, compressed: uint32At(data, 4) == 4}
	names := 0
	for range uint32At(data, 8) {
		e, ok := in.next()
		names += len(e.path)
		if !ok || names > maxGitFile {
			return errIndexDamaged
		}
		visit(e)
	}
	for rest := in.rest; rest != ""; rest = rest[8+uint32At(rest, 4):] {
		if len(rest) < 8 || int64(uint32At(rest, 4)) > int64(len(rest)-8) {
			return errIndexDamaged
		}
		if rest[0] < 'A' || rest[0] > 'Z' { // an extension that a reader may not ignore
			return errIndexPartial
		}
	}
	return nil
}

type indexReader struct {
	rest, lastPath string
	idSize         int
	compressed     bool
}

func (in *indexReader) next() (e entry, ok bool) {
	const statSize, extended, intentToAdd = 40, 0x40, 0x20
	data := in.rest
	end := statSize + in.idSize + 2
	if len(data) < end+2 {
		return e, false
	}
	nanoseconds := func(i int) int64 { return int64(uint32At(data, i))*1e9 + int64(uint32At(data, i+4)) }
	flags := data[end-2]
	e = entry{
		ctime: nanoseconds(0), mtime: nanoseconds(8), mode: uint32At(data, 24), size: int64(uint32At(data, 36)),
		id: data[statSize : end-2], stage: uint32(flags >> 4 & 3),
	}
	if flags&extended != 0 {
		e.intentToAdd = data[end]&intentToAdd != 0
		end += 2
	}
	prefix := ""
	if in.compressed { // a path starts with how much of the one before to drop
		drop := -1
		for more := true; more; end++ {
			if end == len(data) || drop > len(in.lastPath) {
				return e, false
			}
			drop = (drop+1)<<7 | int(data[end]&0x7f)
			more = data[end]&0x80 != 0
		}
		prefix = in.lastPath[:max(len(in.lastPath)-drop, 0)]
	}
	name, _, ok := strings.Cut(data[end:], "\x00")
	end += len(name) + 1
	if !in.compressed {
		end = (end + 7) &^ 7
	}
	if !ok || end > len(data) {
		return e, false
	}
	e.path = prefix + name
	in.rest = data[end:]
	in.lastPath = e.path
	return e, true
}

// eachEntry visits the entries of the index that Load has read and checked.
func (r *Repo) eachEntry(visit func(entry)) { _ = readIndex(r.Files[indexFile], r.idSize(), visit) }

// completeIndex checks the index, and has git turn a split or sparse one into an ordinary one.
func (r *Repo) completeIndex(ctx context.Context) error {
	err := readIndex(r.Files[indexFile], r.idSize(), func(entry) {})
	if !errors.Is(err, errIndexPartial) {
		return err
	}
	dir, remove, err := disk.TempDir()
	if err != nil {
		return err
	}
	defer remove()
	file := filepath.Join(dir, indexFile)
	if err := os.WriteFile(file, []byte(r.Files[indexFile]), 0o600); err != nil {
		return err
	}
	if err := r.rewriteIndex(ctx, file, "", "--no-split-index", "--force-write-index"); err != nil {
		return err
	}
	r.Files[indexFile] = optional(file)
	return readIndex(r.Files[indexFile], r.idSize(), func(entry) {})
}

// rewriteIndex runs update-index on a copy of the host's index.
func (r *Repo) rewriteIndex(ctx context.Context, file, input string, args ...string) error {
	cmd := r.Host().Command(ctx, append([]string{
		"-c", "core.splitIndex=false", "-c", "index.sparse=false", "-c", "core.sparseCheckout=false", "update-index",
	}, args...)...)
	cmd.Env = append(cmd.Env, "GIT_INDEX_FILE="+file)
	cmd.Stdin = strings.NewReader(input)
	return git.Wait(cmd, "update-index")
}
