package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
)

// makeSpec turns the policy into what the engine must make, and fills in the
// plan that the probes will hold it to.
func (v *Verified) makeSpec(guest string) (*Spec, error) {
	limits, err := v.options.Policy.Limits.Fit(v.host.CPUs, v.host.Memory)
	if err != nil {
		return nil, err
	}
	root, err := stat(v.workspace.Root())
	if err != nil {
		return nil, err
	}
	// The guest's own time limit is the longest that the host could allow.
	if v.timeout = limits.Timeout; v.options.Internal.Held != nil {
		limits.Timeout *= 2
	}
	spec := &Spec{
		Image: v.identity.Image,
		Args:  []string{Guest, "init", limits.Timeout.String()},
		UID:   notRoot(root.Uid),
		GID:   notRoot(root.Gid),
		Limits: evidence.Limits{
			CPUs: limits.CPUs, Memory: limits.Memory, Pids: limits.Pids, Tmp: limits.Tmp, Timeout: limits.Timeout, Disk: limits.Disk,
			// Not an engine's default of 64 MiB, so that another container's shows.
			Shm: min(limits.Memory/8, 250<<20),
		},
		Binds:    []Bind{{Source: v.workspace.Root(), Target: Workdir, Writable: true}},
		Copy:     v.workspace.IsCopy(),
		Progress: v.options.Progress,
	}
	v.plan = evidence.Plan{UID: spec.UID, GID: spec.GID, Limits: spec.Limits, Local: v.host.Local, Settings: map[string]string{}}
	if err := v.addBinds(spec); err != nil {
		return nil, err
	}
	return spec, v.addLayers(spec, guest)
}

func notRoot(id uint32) int {
	if id == 0 {
		return workspace.StandIn
	}
	return int(id)
}

func stat(name string) (*syscall.Stat_t, error) {
	var s syscall.Stat_t
	if err := syscall.Stat(name, &s); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	return &s, nil
}

func (v *Verified) addBinds(spec *Spec) error {
	for _, m := range v.workspace.Mounts() {
		source, err := stat(m.Source)
		if err != nil {
			return err
		}
		bind := Bind{Source: m.Source, Target: m.Target, Writable: m.Kind == workspace.Pinned || m.Kind == workspace.Private}
		if m.Target == Workdir {
			spec.Binds[0] = bind
		} else {
			spec.Binds = append(spec.Binds, bind)
		}
		v.plan.Binds = append(v.plan.Binds, evidence.Bind{
			Target: m.Target, Rule: m.Rule, Writable: bind.Writable, Hidden: m.Kind == workspace.Hidden,
			Source: evidence.FileID{Device: uint64(source.Dev), Inode: source.Ino}, //nolint:unconvert // Dev is 32 bits on macOS.
		})
	}
	return nil
}

// addLayers keeps the large files apart from the small ones, which change with
// the policy, so that an engine stores the CLI once for each image.
func (v *Verified) addLayers(spec *Spec, guest string) error {
	large := layer.Layer{
		{Path: path.Dir(Guest), Mode: 0o755, Dir: true, Opaque: true},
		{Path: Guest, Mode: 0o755, Source: guest},
	}
	small := layer.Layer{
		{Path: Workdir, Mode: 0o755, Dir: true, Opaque: true},
		{Path: "/tmp", Mode: 0o1777, Dir: true, Opaque: true},
		{Path: "/home", Mode: 0o755, Dir: true},
		{Path: Home, Mode: 0o700, Dir: true, Opaque: true, UID: spec.UID, GID: spec.GID},
		{Path: "/etc", Mode: 0o755, Dir: true},
		{Path: evidence.SettingsDir, Mode: 0o755, Dir: true, Opaque: true},
		// git, ssh and Node's os.userInfo fail for a user who has no name.
		{Path: "/etc/passwd", Mode: 0o644, Data: fmt.Appendf(nil,
			"root:x:0:0::/root:/bin/sh\nsandbox:x:%d:%d:sandboxrun:%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
			spec.UID, spec.GID, Home)},
		{Path: "/etc/group", Mode: 0o644, Data: fmt.Appendf(nil, "root:x:0:\nsandbox:x:%d:\nnogroup:x:65534:\n", spec.GID)},
	}
	for _, b := range spec.Binds {
		if strings.HasPrefix(b.Target, path.Dir(Guest)+"/") {
			small = append(small, layer.Entry{Path: path.Dir(b.Target), Mode: 0o755, Dir: true},
				layer.Entry{Path: b.Target, Mode: 0o755, Dir: true})
		}
	}
	for _, f := range v.options.Files {
		if !path.IsAbs(f.Path) || path.Clean(f.Path) != f.Path || f.Path == Guest {
			return fmt.Errorf("cannot add %q to the sandbox: give a clean, absolute path that is not the guest's", f.Path)
		}
		entry := layer.Entry{Path: f.Path, Mode: 0o644, Data: f.Data, Source: f.Source, Link: f.Link}
		if f.Executable {
			entry.Mode = 0o755
		}
		if path.Dir(f.Path) == evidence.SettingsDir {
			if err := v.planSetting(&entry); err != nil {
				return err
			}
		}
		if entry.Source != "" && path.Dir(f.Path) == path.Dir(Guest) {
			large = append(large, entry)
		} else {
			small = append(small, entry)
		}
	}
	spec.Layers = []layer.Layer{large, small}
	return nil
}

func (v *Verified) planSetting(entry *layer.Entry) (err error) {
	if entry.Source != "" {
		entry.Data, err = os.ReadFile(entry.Source)
		entry.Source = ""
	}
	v.plan.Settings[entry.Path] = string(entry.Data)
	return err
}
