//go:build linux

package main

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

// stdio holds both ends of a child's stdin, stdout and stderr.
type stdio struct {
	ours, theirs [3]*os.File
	terminal     *os.File
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}

func openPipes() (*stdio, error) {
	var files stdio
	for fd := range 3 {
		r, w, err := os.Pipe()
		if err != nil {
			closeAll(append(files.ours[:], files.theirs[:]...))
			return nil, err
		}
		if fd == unix.Stdin {
			files.ours[fd] = w
			files.theirs[fd] = r
		} else {
			files.ours[fd] = r
			files.theirs[fd] = w
		}
	}
	return &files, nil
}

func openTerminal(size wire.Size) (*stdio, error) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	var slave *os.File
	err = control(master, func(fd int) error {
		if err := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err != nil {
			return err
		}
		number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		if err != nil {
			return err
		}
		slave, err = os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|unix.O_NOCTTY, 0)
		return err
	})
	if err == nil {
		err = resize(master, size)
	}
	if err != nil {
		closeAll([]*os.File{master, slave})
		return nil, err
	}
	return &stdio{ours: [3]*os.File{master, master}, theirs: [3]*os.File{slave, slave, slave}, terminal: master}, nil
}

func resize(terminal *os.File, size wire.Size) error {
	return control(terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

// control uses f's descriptor without making it blocking, as File.Fd would.
func control(f *os.File, use func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	if err := raw.Control(func(fd uintptr) { result = use(int(fd)) }); err != nil {
		return err
	}
	return result
}
