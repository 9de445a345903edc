package git

import (
	"bufio"
	"context"
	"crypto/sha1" //nolint:gosec // Git names objects by it.
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
)

// The modes of git's tree entries.
const (
	ModeNone       = "000000"
	ModeFile       = "100644"
	ModeExecutable = "100755"
	ModeLink       = "120000"
	ModeSubmodule  = "160000"
)

// BlobID returns the id that content of that size has in a repository whose ids are as long as like.
func BlobID(like string, size int64, content io.Reader) (string, error) {
	return objectID(like, "blob", size, content)
}

// TextID is BlobID for content in memory.
func TextID(like, content string) string {
	id, _ := BlobID(like, int64(len(content)), strings.NewReader(content)) // a string cannot fail to be read
	return id
}

// EmptyTree returns the id of the tree with no entries, which every repository has.
func EmptyTree(like string) string {
	id, _ := objectID(like, "tree", 0, strings.NewReader(""))
	return id
}

func objectID(like, kind string, size int64, content io.Reader) (string, error) {
	hash := sha1.New() //nolint:gosec // Git names objects by it.
	if len(like) == 2*sha256.Size {
		hash = sha256.New()
	}
	fmt.Fprintf(hash, "%s %d\x00", kind, size)
	_, err := io.Copy(hash, content)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Blobs reads objects, one after another, from a single git process.
type Blobs struct {
	cmd     *exec.Cmd
	request io.WriteCloser
	reply   *bufio.Reader
	unread  io.LimitedReader
	started bool
}

// OpenBlobs starts a reader of d's objects.
func (d Dir) OpenBlobs(ctx context.Context) (*Blobs, error) {
	cmd := d.Command(ctx, "cat-file", "--batch")
	request, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	reply, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &Blobs{cmd: cmd, request: request, reply: bufio.NewReader(reply)}, cmd.Start()
}

// Open returns a blob's content, which is valid until the next call.
func (b *Blobs) Open(id string) (content io.Reader, size int64, err error) {
	if err := b.skipUnread(); err != nil {
		return nil, 0, err
	}
	if _, err := fmt.Fprintln(b.request, id); err != nil {
		return nil, 0, err
	}
	header, err := b.reply.ReadString('\n')
	text, ok := strings.CutPrefix(strings.TrimSpace(header), id+" blob ")
	if err != nil || !ok {
		return nil, 0, fmt.Errorf("git has no blob %s", id)
	}
	size, err = strconv.ParseInt(text, 10, 64)
	b.unread = io.LimitedReader{R: b.reply, N: size}
	b.started = true
	return &b.unread, size, err
}

func (b *Blobs) skipUnread() error {
	if !b.started {
		return nil
	}
	b.started = false
	_, err := io.CopyN(io.Discard, b.reply, b.unread.N+1) // a newline follows the content
	return err
}

// Close ends the process.
func (b *Blobs) Close() error {
	return errors.Join(b.skipUnread(), b.request.Close(), b.cmd.Wait())
}

// A Difference is an entry of git's raw diff format: a path, and what it became.
type Difference struct {
	Path, Mode, ID string
	// OldID is what it was in the first parent, and Commit made the change. Either may be "".
	OldID, Commit string
}

// IsFile reports whether the path became a regular file.
func (d Difference) IsFile() bool { return d.Mode == ModeFile || d.Mode == ModeExecutable }

// A Judge returns the paths whose change is forbidden, each with the rule that says so.
type Judge func([]Difference) map[string]string

// ParseRaw reads the output of a diff command that was given -z and --no-renames.
func ParseRaw(output string) []Difference {
	var differences []Difference
	var commit string
	for fields := Fields(output); len(fields) >= 2; {
		if IsID(fields[0]) {
			commit = fields[0]
			fields = fields[1:]
			continue
		}
		// The modes of the parents and the result, then their ids, then the status.
		words := strings.Fields(fields[0])
		sides := (len(words) - 1) / 2
		differences = append(differences, Difference{
			Path: fields[1], Mode: words[sides-1], ID: words[2*sides-1], OldID: words[sides], Commit: commit,
		})
		fields = fields[2:]
	}
	return differences
}
