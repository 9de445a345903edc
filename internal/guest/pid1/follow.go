//go:build linux

package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"
)

func init() { subcommands["follow"] = follow }

// follow prints the lines of the files that match a pattern, and then those that
// are added, until its stdin ends. Before a file's lines it prints "! NAME" if
// they are its first or it was rewritten, and else "+ NAME". After them comes ".".
func follow(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: follow PATTERN")
	}
	ended := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(ended)
	}()
	out := bufio.NewWriterSize(os.Stdout, 64<<10)
	marks := map[string]mark{}
	for last := false; !last; {
		select {
		case <-ended:
			last = true
		case <-time.After(200 * time.Millisecond):
		}
		paths, _ := filepath.Glob(args[0])
		for _, path := range paths {
			marks[path] = marks[path].advance(path, out)
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// mark is how much of a file has been printed, and how that part ends.
type mark struct {
	offset int64
	end    []byte
}

func (m mark) advance(path string, out *bufio.Writer) mark {
	file, err := os.Open(path)
	if err != nil {
		return m
	}
	defer file.Close()
	end := make([]byte, len(m.end))
	if _, err := file.ReadAt(end, m.offset-int64(len(end))); err != nil || !bytes.Equal(end, m.end) {
		m = mark{}
	}
	began := m.offset
	for lines := bufio.NewReader(io.NewSectionReader(file, began, math.MaxInt64-began)); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			break
		}
		switch m.offset {
		case 0:
			fmt.Fprintln(out, "!", filepath.Base(path))
		case began:
			fmt.Fprintln(out, "+", filepath.Base(path))
		}
		_, _ = out.Write(line) // Flush reports it
		m = mark{m.offset + int64(len(line)), line[max(0, len(line)-1024):]}
	}
	if m.offset > began {
		fmt.Fprintln(out, ".")
	}
	return m
}
