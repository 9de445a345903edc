//go:build linux

package main

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

func init() {
	subcommands["pod-fill"] = fillVolume
	subcommands["pod-keep"] = keep
}

// fillVolume unpacks the thin archive on stdin into the pod's volume, and says so with a line.
func fillVolume([]string) error {
	volume, err := os.OpenRoot(evidence.Volume)
	if err != nil {
		return err
	}
	held, err := os.OpenRoot(evidence.Held)
	if err != nil {
		return err
	}
	archive := tarball.Stream(func(w io.Writer) error { return tarball.Fatten(w, bufio.NewReaderSize(os.Stdin, 64<<10), held) })
	if err := tarball.Unpack(archive, volume, tarball.Options{}); err != nil {
		return err
	}
	_, err = fmt.Println()
	return err
}

// keep outlives the sandbox, to measure the named directories of the volume and to give them back.
// It ends when stdin does. Its dialogue is:
//
//	out  a line, when it knows what is there
//	out  a line with their growth in bytes, if that passes LIMIT; else 0, after the next step
//	in   a byte, when the sandbox has ended
//	out  a thin archive of each, without the content of the files that are as they came
func keep(args []string) error {
	if len(args) == 0 {
		return errors.New("usage: pod-keep LIMIT [NAME...]")
	}
	limit, err := strconv.ParseInt(args[0], 10, 64)
	if err := errors.Join(err, os.Chdir(evidence.Volume)); err != nil {
		return err
	}
	dirs := args[1:]
	ended := make(chan struct{})
	go func() {
		if _, err := os.Stdin.Read(make([]byte, 1)); err == nil {
			close(ended)
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
		os.Exit(0)
	}()

	came := map[version]bool{}
	for _, dir := range dirs {
		err = errors.Join(err, eachEntry(dir, func(path string, info fs.FileInfo) { came[versionOf(path, info)] = true }))
	}
	start, usageErr := usageOfAll(dirs)
	if err := errors.Join(err, usageErr); err != nil {
		return err
	}
	fmt.Println()
	growth, err := watchGrowth(dirs, start, limit, ended)
	if err != nil {
		return fmt.Errorf("limits.disk cannot be checked: %w", err)
	}
	fmt.Println(growth)
	<-ended
	for _, dir := range dirs {
		if err := giveBack(dir, came); err != nil {
			return err
		}
	}
	select {}
}

// A version stands for a file at a path until anything about it changes: no process can set a ctime.
type version [16]byte

func versionOf(path string, info fs.FileInfo) version {
	stat, _ := info.Sys().(*syscall.Stat_t)
	sum := sha256.Sum256(fmt.Append(nil, stat.Ino, stat.Size, stat.Ctim, path))
	return version(sum[:])
}

// eachEntry visits a directory before it lists it. Unlike fs.WalkDir, it takes names that are not UTF-8.
func eachEntry(dir string, visit func(path string, info fs.FileInfo)) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil {
			return fmt.Errorf("cannot read %.100q: %w", path, errors.Unwrap(err)) // A long path would crowd out the cause.
		}
		visit(path, info)
		return nil
	})
}

func usageOfAll(dirs []string) (total int64, err error) {
	seen := map[uint64]bool{}
	for _, dir := range dirs {
		size, err := usageOf(unix.AT_FDCWD, dir, seen)
		if err != nil {
			return 0, err
		}
		total += size
	}
	return total, nil
}

func watchGrowth(dirs []string, start, limit int64, ended <-chan struct{}) (int64, error) {
	const shortest = 250 * time.Millisecond
	for pause := shortest; ; {
		select {
		case <-ended:
			return 0, nil // The host measures what comes back.
		case <-time.After(pause):
		}
		began := time.Now()
		usage, err := usageOfAll(dirs)
		if err != nil || usage-start > limit {
			return usage - start, err
		}
		pause = max(shortest, 10*time.Since(began))
	}
}

func giveBack(dir string, came map[version]bool) error {
	// With no capability, even its owner cannot read past a mode of 000.
	err := eachEntry(dir, func(path string, info fs.FileInfo) {
		if mode := info.Mode(); mode.IsDir() && mode&0o500 != 0o500 {
			_ = os.Chmod(path, mode|0o500)
		} else if mode.IsRegular() && mode&0o400 == 0 {
			_ = os.Chmod(path, mode|0o400)
		}
	})
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	archive := tarball.Stream(func(w io.Writer) error { return tarball.Pack(w, root, nil) })
	defer archive.Close()
	return tarball.Thin(os.Stdout, archive, func(header *tar.Header) string {
		path := filepath.Join(dir, header.Name)
		if info, err := os.Lstat(path); err == nil && came[versionOf(path, info)] {
			return header.Name
		}
		return ""
	})
}
