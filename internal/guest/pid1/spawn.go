//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/wire"
)

func init() { wire.Spawn.Handle(ops, spawn) }

// spawn starts every process of the sandbox, the probes too, so that what
// holds for them holds for the agent.
func spawn(s *wire.Stream, command wire.Command, answer func(wire.Spawned)) error {
	args := wire.Strings(command.Args)
	env := wire.Strings(command.Env)
	if len(args) == 0 {
		return errors.New("no command")
	}
	open := openPipes
	if command.TTY != nil {
		open = func() (*stdio, error) { return openTerminal(*command.TTY) }
	}
	files, err := open()
	if err != nil {
		return err
	}
	defer closeAll(files.ours[:])

	c := &child{exited: make(chan int, 1), terminal: files.terminal}
	pid, err := startChild(lookPath(args[0], env), args, &syscall.ProcAttr{
		Dir:   command.Dir,
		Env:   env,
		Files: []uintptr{files.theirs[0].Fd(), files.theirs[1].Fd(), files.theirs[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: files.terminal != nil},
	}, c)
	closeAll(files.theirs[:])
	answer(wire.Spawned{PID: pid})
	if err != nil {
		return cannotRun(s, args[0], err)
	}

	go func() {
		_, _ = io.Copy(files.ours[0], s)
		if files.terminal == nil {
			_ = files.ours[0].Close()
		}
		s.AwaitClose()
		// Nobody listens any more: the process gets SIGPIPE or SIGHUP.
		closeAll(files.ours[:])
	}()
	var pumps sync.WaitGroup
	for kind, output := range map[wire.Kind]*os.File{wire.Data: files.ours[1], wire.Stderr: files.ours[2]} {
		if output != nil {
			pumps.Go(func() { pump(s, kind, output) })
		}
	}
	code := <-c.exited
	// A process left in the background may hold the pipes open for ever.
	_ = files.ours[1].SetReadDeadline(time.Now())
	_ = files.ours[2].SetReadDeadline(time.Now())
	pumps.Wait()
	return wire.Send(s, wire.Exit{Code: code})
}

func cannotRun(s *wire.Stream, name string, cause error) error {
	code := 126
	text := cause.Error()
	if errors.Is(cause, fs.ErrNotExist) {
		code = 127
		text = "not found in the image, or its interpreter is missing"
	}
	_ = s.WriteFrame(wire.Stderr, fmt.Appendf(nil, "sandboxrun: %.200q: %s\n", name, text))
	return wire.Send(s, wire.Exit{Code: code})
}

// lookPath searches the child's PATH, where exec.LookPath would search ours.
// It skips relative entries: the workdir must not supply our programs.
func lookPath(name string, env []string) string {
	if strings.Contains(name, "/") {
		return name
	}
	for _, variable := range env {
		list, isPath := strings.CutPrefix(variable, "PATH=")
		if !isPath {
			continue
		}
		for _, dir := range filepath.SplitList(list) {
			path := filepath.Join(dir, name)
			if info, err := os.Stat(path); err == nil && filepath.IsAbs(dir) && !info.IsDir() && info.Mode()&0o111 != 0 {
				return path
			}
		}
	}
	return ""
}

// pump sends a process's output until it ends or its read deadline passes,
// and then what is still in the pipe.
func pump(s *wire.Stream, kind wire.Kind, output *os.File) {
	buf := make([]byte, wire.MaxFrame/2)
	for {
		n, err := output.Read(buf)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil || s.WriteFrame(kind, buf[:n]) != nil {
			return
		}
	}
	raw, err := output.SyscallConn()
	if err != nil {
		return
	}
	const largestPipe = 1 << 20
	for left := largestPipe; left > 0; {
		n := 0
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buf) })
		if n <= 0 || s.WriteFrame(kind, buf[:n]) != nil {
			return
		}
		left -= n
	}
}
