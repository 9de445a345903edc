package registry

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/workspace/snapshot"
)

// shared is a layer with the content of files that tasks share. It has them side by side, readable by any user.
// Their names, modes and directories come with each task's archive.
type shared struct {
	blob
	held map[fileID]bool
}

// fileID stands for a file's content, since a copy keeps its size and time and an edit does not.
type fileID [16]byte

func idOf(target string, size int64, modified time.Time) fileID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", size, modified.UnixNano(), target))
	return fileID(sum[:])
}

func (id fileID) String() string { return fmt.Sprintf("%x", id[:]) }

// newShared leaves out each file that is hidden or holds a secret. It returns nil if no file is left.
func newShared(dir layer.SharedDir, secrets []string) (*shared, error) {
	root, err := os.OpenRoot(dir.Dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	s := &shared{held: map[fileID]bool{}}
	finder := snapshot.NewFinder(secrets)
	key := sha256.New()
	err = eachFile(dir, func(name string, id fileID, _ int64) error {
		secret, err := finder.InFile(root, name)
		if err == nil && !secret {
			s.held[id] = true
			key.Write(id[:])
		}
		return err
	})
	if err != nil || len(s.held) == 0 {
		return nil, err
	}
	s.blob, err = newBlob(dir.Dir+hashOf(key).Hex, func(w io.Writer) error { return s.write(w, dir) })
	return s, err
}

func (s *shared) write(w io.Writer, dir layer.SharedDir) error {
	out := tar.NewWriter(w)
	err := eachFile(dir, func(name string, id fileID, size int64) error {
		if !s.held[id] {
			return nil
		}
		file, err := os.Open(filepath.Join(dir.Dir, name))
		if err != nil {
			return err
		}
		defer file.Close()
		return tarball.Add(out, &tar.Header{Name: path.Join(evidence.Held[1:], id.String()), Mode: 0o444, Size: size}, file)
	})
	return errors.Join(err, out.Close())
}

// eachFile visits the regular files that have content, in order.
func eachFile(dir layer.SharedDir, visit func(name string, id fileID, size int64) error) error {
	top := dir.Dir + "/" // so that a link to it is followed
	return filepath.WalkDir(top, func(full string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(full, top)
		switch {
		case err != nil:
			return err
		case dir.Except[name] && entry.IsDir():
			return fs.SkipDir
		case dir.Except[name] || !entry.Type().IsRegular():
			return nil
		}
		info, err := entry.Info()
		if err != nil || info.Size() == 0 {
			return err
		}
		return visit(name, idOf(path.Join(dir.Target, name), info.Size(), info.ModTime()), info.Size())
	})
}
