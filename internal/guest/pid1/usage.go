//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func init() { subcommands["disk-usage"] = diskUsage }

// diskUsage keeps a shipped copy's container alive until stdin ends. It answers each
// line with the disk space that a directory takes, counted as the host counts a workdir.
func diskUsage(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: disk-usage DIR")
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		size, err := usageOf(unix.AT_FDCWD, args[0], map[uint64]bool{})
		if err != nil {
			return err
		}
		fmt.Println(size)
	}
	return nil
}

func usageOf(parent int, name string, seen map[uint64]bool) (int64, error) {
	const block = 4096
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return 0, unlessVanished(err)
	}
	total := max(stat.Blocks*512, block)
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		if stat.Nlink > 1 {
			if seen[stat.Ino] {
				total = block
			}
			seen[stat.Ino] = true
		}
		return total, nil
	}
	if stat.Mode&0o500 != 0o500 { // or the sandbox could hide files behind a mode of 000
		_ = unix.Fchmodat(parent, name, stat.Mode&0o777|0o700, 0)
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, unlessVanished(err)
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	for i := 0; err == nil && i < len(names); i++ {
		var size int64
		size, err = usageOf(fd, names[i], seen)
		total += size
	}
	return total, unlessVanished(err)
}

// unlessVanished passes over what the sandbox has just removed, replaced or locked.
func unlessVanished(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EACCES) {
		return nil
	}
	return err
}
