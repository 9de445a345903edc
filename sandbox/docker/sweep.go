package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// ownerLabel marks our containers with "PID NAMESPACE": the runner, and where
// that pid means something.
const ownerLabel = "sandboxrun.owner"

var pidNamespace = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return host + "/" + namespace
})

func ownerLabels() map[string]string {
	return map[string]string{ownerLabel: strconv.Itoa(os.Getpid()) + " " + pidNamespace()}
}

// A marker is a file in the state directory that stands for a container from
// before its creation until it is known to be gone. It names the daemon, and
// the container has its name as markerLabel. The runner locks it until Close.
const markerLabel = "sandboxrun.marker"

func markersDir() (string, error) { return disk.StateDir("docker") }

// daemonID is the same by whichever address the daemon is reached. Podman's own id changes with each call.
func (e *Engine) daemonID() string { return e.info.name + ":" + e.info.rootDir }

func (e *Engine) newMarker() (*disk.Lock, error) {
	dir, err := markersDir()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, disk.Nonce())
	return disk.Hold(path, disk.Itself, func() error { return os.WriteFile(path, []byte(e.daemonID()), 0o600) })
}

func removeMarker(marker *disk.Lock) error {
	defer marker.Close()
	return os.Remove(marker.Path)
}

// Sweep implements [sandbox.Engine]. A running container ends with its runner,
// so what stays is mostly one whose runner was killed between create and start,
// or one that Close could not remove.
func (e *Engine) Sweep(ctx context.Context) error {
	if err := e.sweepMarked(ctx); err != nil {
		return err
	}
	// These are the containers that have no marker here, such as those of a runner with another HOME.
	return e.removeLabelled(ctx, ownerLabel, isAbandoned)
}

func (e *Engine) sweepMarked(ctx context.Context) error {
	dir, err := markersDir()
	if err != nil {
		return err
	}
	// A marker that another sweep holds would look like that of a live runner.
	turn, err := disk.WaitLock(ctx, dir, nil)
	if err != nil {
		return err
	}
	defer turn.Close()
	for marker := range disk.Abandoned(dir, disk.Itself, func(fs.DirEntry) bool { return true }) {
		if failure := e.removeMarked(ctx, marker.Path); failure != nil {
			err = errors.Join(err, marker.Close(),
				fmt.Errorf("an earlier sandbox may still run: %w. If you know that it is gone, remove %s", failure, marker.Path))
			continue
		}
		err = errors.Join(err, removeMarker(marker))
	}
	return err
}

func (e *Engine) removeMarked(ctx context.Context, marker string) error {
	daemon, err := os.ReadFile(marker)
	if err != nil || len(daemon) == 0 { // Until a marker is written, there is no container.
		return err
	}
	if _, err := e.Host(ctx); err != nil {
		return err
	}
	if string(daemon) != e.daemonID() {
		return fmt.Errorf("it is on another Docker daemon (%s): start any sandbox there", daemon)
	}
	return e.removeLabelled(ctx, markerLabel+"="+filepath.Base(marker), func(container.Summary) bool { return true })
}

func (e *Engine) removeLabelled(ctx context.Context, label string, match func(container.Summary) bool) error {
	if _, err := e.Host(ctx); err != nil {
		return err
	}
	labelled := filters.NewArgs(filters.Arg("label", label))
	found, err := e.client.ContainerList(ctx, container.ListOptions{All: true, Filters: labelled})
	for _, c := range found {
		if match(c) {
			err = errors.Join(err, forceRemove(e.client, c.ID))
		}
	}
	return err
}

func isAbandoned(c container.Summary) bool {
	owner, where, _ := strings.Cut(c.Labels[ownerLabel], " ")
	pid, err := strconv.Atoi(owner)
	if err != nil || pid <= 0 {
		return false
	}
	if where == pidNamespace() && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
		return true
	}
	// The runner is on another machine, or its pid has been given out again.
	return c.State != container.StateRunning && time.Since(time.Unix(c.Created, 0)) > 24*time.Hour
}
