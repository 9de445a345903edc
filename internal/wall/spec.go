package wall

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// StandIn is the user and group of a sandbox whose workdir root owns.
const StandIn = 65532

// makeSpec turns the request into what the engine must make, and into the plan
// that the probes will hold it to.
func (b *box) makeSpec(guest string) (*Spec, error) {
	limits, err := b.request.Limits.Fit(b.host.CPUs, b.host.Memory)
	if err != nil {
		return nil, err
	}
	root, err := stat(b.workdir.Root)
	if err != nil {
		return nil, err
	}
	b.timeout = limits.Timeout
	if b.request.Held != nil {
		limits.Timeout *= 2 // The guest's own limit is the longest that the host could allow.
	}
	spec := &Spec{
		Image: b.request.Image,
		Args:  []string{evidence.Guest, "init", limits.Timeout.String()},
		UID:   notRoot(root.Uid),
		GID:   notRoot(root.Gid),
		Limits: evidence.Limits{
			CPUs: limits.CPUs, Memory: limits.Memory, Pids: limits.Pids, Tmp: limits.Tmp, Timeout: limits.Timeout, Disk: limits.Disk,
			// Not an engine's default of 64 MiB, so that another container's shows.
			Shm: min(limits.Memory/8, 250<<20),
		},
		Binds:    []Bind{{Source: b.workdir.Root, Target: evidence.Workdir, Writable: true}},
		Copy:     b.workdir.Copy,
		Progress: b.request.Progress,
	}
	b.plan.UID = spec.UID
	b.plan.GID = spec.GID
	b.plan.Limits = spec.Limits
	b.plan.Settings = map[string]string{}
	if err := b.addBinds(spec); err != nil {
		return nil, err
	}
	return spec, b.addLayers(spec, guest)
}

func notRoot(id uint32) int {
	if id == 0 {
		return StandIn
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

func (b *box) addBinds(spec *Spec) error {
	for _, m := range b.workdir.Mounts {
		source, err := stat(m.Source)
		if err != nil {
			return err
		}
		if m.Target == evidence.Workdir {
			spec.Binds[0] = m.Bind
		} else {
			spec.Binds = append(spec.Binds, m.Bind)
		}
		b.plan.Binds = append(b.plan.Binds, evidence.Bind{
			Target: m.Target, Rule: m.Rule, Writable: m.Writable, Hidden: m.Hidden,
			Source: evidence.FileID{Device: uint64(source.Dev), Inode: source.Ino}, //nolint:unconvert // Dev is 32 bits on macOS.
		})
	}
	b.plan.Spellings = otherSpellings(b.plan.Binds)
	return nil
}

// otherSpellings respells each name on the way to a bind in the workdir. Some
// file systems ignore letter case in single directories, so each is tried.
func otherSpellings(binds []evidence.Bind) map[string]string {
	spellings := map[string]string{}
	for _, bind := range binds {
		for name := bind.Target; strings.HasPrefix(name, evidence.Workdir+"/"); name = path.Dir(name) {
			for _, other := range disk.OtherSpellings(path.Base(name)) {
				spellings[path.Join(path.Dir(name), other)] = name
			}
		}
	}
	return spellings
}

// addLayers keeps the large files apart from the small ones, which change with
// the policy, so that an engine stores the CLI once for each image.
func (b *box) addLayers(spec *Spec, guest string) error {
	ours := path.Dir(evidence.Guest)
	large := layer.Layer{
		{Path: ours, Mode: 0o755, Dir: true, Opaque: true},
		{Path: evidence.Guest, Mode: 0o755, Source: guest},
	}
	small := layer.Layer{
		{Path: evidence.Workdir, Mode: 0o755, Dir: true, Opaque: true},
		{Path: "/tmp", Mode: 0o1777, Dir: true, Opaque: true},
		{Path: "/home", Mode: 0o755, Dir: true},
		{Path: evidence.Home, Mode: 0o700, Dir: true, Opaque: true, UID: spec.UID, GID: spec.GID},
		{Path: "/etc", Mode: 0o755, Dir: true},
		{Path: evidence.SettingsDir, Mode: 0o755, Dir: true, Opaque: true},
		// git, ssh and Node's os.userInfo fail for a user who has no name.
		{Path: "/etc/passwd", Mode: 0o644, Data: fmt.Appendf(nil,
			"root:x:0:0::/root:/bin/sh\nsandbox:x:%d:%d:sandboxrun:%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
			spec.UID, spec.GID, evidence.Home)},
		{Path: "/etc/group", Mode: 0o644, Data: fmt.Appendf(nil, "root:x:0:\nsandbox:x:%d:\nnogroup:x:65534:\n", spec.GID)},
	}
	for _, bind := range spec.Binds {
		if strings.HasPrefix(bind.Target, ours+"/") {
			small = append(small,
				layer.Entry{Path: path.Dir(bind.Target), Mode: 0o755, Dir: true},
				layer.Entry{Path: bind.Target, Mode: 0o755, Dir: true})
		}
	}
	for _, file := range b.request.Files {
		if !path.IsAbs(file.Path) || path.Clean(file.Path) != file.Path || file.Path == evidence.Guest {
			return fmt.Errorf("cannot add %q to the sandbox: give a clean, absolute path that is not the guest's", file.Path)
		}
		if path.Dir(file.Path) == evidence.SettingsDir {
			if err := b.planSetting(&file); err != nil {
				return err
			}
		} else if below, ok := strings.CutPrefix(file.Path, evidence.SettingsDir+"/"); ok {
			folder, _, _ := strings.Cut(below, "/")
			b.plan.Settings[evidence.SettingsDir+"/"+folder+"/"] = "" // a folder, such as that of skills, has no content to compare
		}
		if file.Source != "" && path.Dir(file.Path) == ours {
			large = append(large, file)
		} else {
			small = append(small, file)
		}
	}
	spec.Layers = []layer.Layer{large, small}
	return nil
}

// planSetting notes a managed setting, which the probe must read back byte for byte.
func (b *box) planSetting(file *layer.Entry) (err error) {
	if file.Source != "" {
		file.Data, err = os.ReadFile(file.Source)
		file.Source = ""
	}
	b.plan.Settings[file.Path] = string(file.Data)
	return err
}
