//go:build linux

package main

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

func init() {
	subcommands["tidy"] = tidy
	subcommands["save-home"] = saveHome
	subcommands["save-workdir"] = saveWorkdir
	subcommands["load-home"] = loadHome
	subcommands["link-workdir"] = linkWorkdir
}

// tidy removes what a set-up command may have left for the CLI or its shell to
// load, and prints the names in HOME that it removed.
func tidy([]string) error {
	if err := os.Chmod(evidence.Home, 0o700); err != nil {
		return err
	}
	for _, name := range evidence.StartupFiles {
		path := filepath.Join(evidence.Home, name)
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := forceRemove(path); err != nil {
			return err
		}
		if _, err := os.Stdout.WriteString(name + "\n"); err != nil {
			return err
		}
	}
	// The CLI keeps state under these names too, and we keep its instructions there.
	patterns := []string{evidence.Home + "/.claude*", evidence.Home + "/.sandboxrun*", "/tmp/claude*", "/tmp/cc-socks*"}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if err := forceRemove(path); err != nil {
				return err
			}
		}
	}
	return nil
}

// forceRemove also removes directories whose mode forbids it.
func forceRemove(path string) error {
	_ = filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}

// saveWorkdir writes the workdir to stdout as a thin archive, for the host whose sums are on stdin.
func saveWorkdir([]string) error {
	sums, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(evidence.Workdir)
	if err != nil {
		return err
	}
	defer root.Close()
	return tarball.PackThin(os.Stdout, root, sums)
}

// saveHome writes HOME to stdout as a tar archive.
func saveHome([]string) error {
	root, err := os.OpenRoot(evidence.Home)
	if err != nil {
		return err
	}
	defer root.Close()
	out := bufio.NewWriterSize(os.Stdout, 64<<10)
	return errors.Join(tarball.Pack(out, root, nil), out.Flush())
}

// loadHome unpacks the archive on stdin into HOME.
func loadHome([]string) error {
	home, err := os.OpenRoot(evidence.Home)
	if err != nil {
		return err
	}
	defer home.Close()
	return tarball.Unpack(bufio.NewReaderSize(os.Stdin, 64<<10), home, tarball.Options{})
}

// linkWorkdir makes each path, in HOME or /tmp, a symbolic link to the workdir.
func linkWorkdir(paths []string) (err error) {
	for _, path := range paths {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(evidence.Workdir, path))
	}
	return err
}
