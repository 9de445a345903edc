package wall

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// mapRoot lets a sandbox that is not root work in a tree that root owns, as in
// CI. It points those binds at idmapped mounts, through which root's files show
// as the stand-in's and new files land as root's. No owner on disk is changed.
func (b *box) mapRoot(spec *Spec, m *idMapper) error {
	sources, err := b.redirectRootBinds(spec, m.mountDir())
	if err != nil || len(sources) == 0 {
		return err
	}
	const hint = "use --copy, or give the workdir to another user"
	if !b.canMapIDs() {
		return fmt.Errorf("root owns %s, and only root on the engine's own machine can map that to a sandbox's user: %s",
			sources[0], hint)
	}
	if err := m.start(); err != nil {
		return err
	}
	_, _ = io.WriteString(m.hold, strings.Join(sources, "\x00")+"\x00\x00") // A helper that has died does not answer.
	if _, err := io.ReadFull(m.ready, make([]byte, 1)); err != nil {
		m.stop()
		return fmt.Errorf("root owns the workdir, which takes an idmapped mount "+
			"(Linux 5.12, user namespaces, and not NFS or overlayfs): %s: %s",
			bytes.TrimSpace(m.stderr.Bytes()), hint)
	}
	return nil
}

func (b *box) canMapIDs() bool { return os.Geteuid() == 0 && b.plan.Shares.Has(evidence.Local) }

// idMapper is the guest's "idmap", which makes the mounts and holds them until stop.
type idMapper struct {
	guest, dir string

	helper *exec.Cmd // nil unless it runs
	hold   io.WriteCloser
	ready  io.Reader
	stderr bytes.Buffer
}

func (m *idMapper) mountDir() string {
	if m.dir == "" {
		m.dir = "/run/sandboxrun-idmap/" + rand.Text()
	}
	return m.dir
}

func (m *idMapper) start() (err error) {
	if m.helper != nil {
		return nil
	}
	helper := exec.Command(m.guest, "idmap", strconv.Itoa(StandIn), m.mountDir())
	helper.Env = []string{}
	helper.Stderr = &m.stderr
	// In a session of its own, it outlives a kill of our process group.
	helper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if m.hold, err = helper.StdinPipe(); err != nil {
		return err
	}
	if m.ready, err = helper.StdoutPipe(); err != nil {
		return err
	}
	if err = helper.Start(); err == nil {
		m.helper = helper
	}
	return err
}

func (m *idMapper) stop() {
	if m.helper != nil {
		_ = m.hold.Close()
		_ = m.helper.Wait()
		m.helper = nil
	}
}

// redirectRootBinds returns the sources to map. The Nth will be at dir/N.
func (b *box) redirectRootBinds(spec *Spec, dir string) (sources []string, err error) {
	root := spec.Binds[0].Source
	mappedRoot := ""
	for i := range spec.Binds {
		bind := &spec.Binds[i]
		if rest, inside := strings.CutPrefix(bind.Source, root+"/"); inside {
			if mappedRoot != "" {
				bind.Source = filepath.Join(mappedRoot, rest)
			}
			continue
		}
		source, err := stat(bind.Source)
		if err != nil {
			return nil, err
		}
		const othersRead = 0o004
		readable := i > 0 && !bind.Writable && (source.Mode&othersRead != 0 || !b.plan.Shares.Has(evidence.Kernel))
		if source.Uid != 0 || readable {
			continue
		}
		sources = append(sources, bind.Source)
		bind.Source = filepath.Join(dir, strconv.Itoa(len(sources)-1))
		if i == 0 {
			mappedRoot = bind.Source
		}
	}
	return sources, nil
}
