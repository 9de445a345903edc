package kubernetes

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/cluster/pod"
	"github.com/sandboxrun/sandboxrun/internal/cluster/registry"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/workspace/ship"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// plan is all that one pod is made from.
type plan struct {
	request pod.Request
	facts   evidence.Facts
	images  *registry.Published
	copy    *ship.Copy
	// own is what the volume holds besides the copy.
	own      []layer.Entry
	progress func(string)
}

// newPlan also publishes the images.
func (e *Engine) newPlan(ctx context.Context, spec *sandbox.Spec) (*plan, error) {
	p := &plan{progress: spec.Progress, facts: evidence.Facts{Shipped: true, PodUID: pod.NewUID()}}
	if err := p.publish(ctx, e.registry, spec); err != nil {
		return nil, err
	}
	p.request = pod.Request{
		Runner: e.client.Runner, Run: spec.Run, Image: p.images.Image, FillImage: p.images.FillImage, Template: e.template,
		Args: spec.Args, UID: p.facts.PodUID, GID: spec.GID, Limits: spec.Limits,
	}
	p.addBinds(spec)
	p.addSystemFiles(spec)
	return p, nil
}

func (p *plan) publish(ctx context.Context, to *registry.Registry, spec *sandbox.Spec) error {
	filter, err := pod.Filter(runtime.GOARCH)
	if err != nil {
		return err
	}
	var image *images.Image
	if spec.Build != nil {
		image, err = spec.Build.Open(ctx, spec.Progress)
	} else {
		image, err = images.Open(ctx, spec.Image, spec.Progress)
	}
	if err != nil {
		return err
	}
	defer image.Close()
	p.facts.ImageDigest = image.Digest
	p.facts.ImageEnv = image.Env
	layers := append(slices.Clone(spec.Layers), layer.Layer{
		{Path: evidence.Filter, Mode: 0o644, Data: filter},
		{Path: evidence.Held, Mode: 0o755, Dir: true},
		{Path: path.Dir(evidence.TerminationLog), Mode: 0o700, Dir: true},
	})
	p.images, err = to.Publish(ctx, image.Dir, layers, spec.Sharing, spec.Progress)
	return err
}

func (p *plan) addBinds(spec *sandbox.Spec) {
	toSend := &wall.Spec{UID: spec.UID, GID: spec.GID, Limits: spec.Limits}
	for _, bind := range spec.Binds {
		// HOME goes with the pod, and its source may be a snapshot.
		bind.Writable = bind.Writable && bind.Target != evidence.Home
		toSend.Binds = append(toSend.Binds, wall.Bind(bind))
	}
	p.copy = ship.Plan(toSend)
	for i, bind := range p.copy.Binds {
		bind.Writable = spec.Binds[i].Writable
		p.request.Mounts = append(p.request.Mounts, bind)
	}
	for n, bind := range p.copy.Sent {
		if bind.Writable {
			p.request.Returned = append(p.request.Returned, strconv.Itoa(n))
		}
	}
}

// addSystemFiles replaces those that would name the pod's address, or lack its user.
func (p *plan) addSystemFiles(spec *sandbox.Spec) {
	file := func(name string, data []byte) {
		p.mountOwn(layer.Entry{Path: name, Mode: 0o644, Data: data}, "/etc/"+name)
	}
	file("hostname", []byte(evidence.Hostname+"\n"))
	file("hosts", []byte("127.0.0.1 localhost "+evidence.Hostname+"\n::1 localhost\n"))
	file("resolv.conf", []byte("nameserver 127.0.0.1\n"))
	for _, entry := range slices.Concat(spec.Layers...) {
		if entry.Path == "/etc/passwd" {
			user := func(uid int) []byte { return fmt.Appendf(nil, "\nsandbox:x:%d:", uid) }
			file("passwd", bytes.Replace(entry.Data, user(spec.UID), user(p.request.UID), 1))
			break
		}
	}
	if !slices.ContainsFunc(spec.Binds, func(b sandbox.Bind) bool { return b.Target == evidence.Home }) {
		p.mountOwn(layer.Entry{Path: "home", Mode: 0o700, Dir: true}, evidence.Home)
	}
	p.facts.Mounts = append(p.facts.Mounts,
		evidence.EngineMount{Target: evidence.TerminationLog, Root: "/containers/" + pod.Sandbox + "/[^/]+$", Writable: true})
}

func (p *plan) mountOwn(entry layer.Entry, target string) {
	p.own = append(p.own, entry)
	p.request.Mounts = append(p.request.Mounts, wall.Bind{Source: entry.Path, Target: target, Writable: entry.Dir})
	p.facts.Mounts = append(p.facts.Mounts, evidence.EngineMount{
		Target: target, Root: `empty-dir/[^/]+/` + regexp.QuoteMeta(entry.Path) + "$", Writable: entry.Dir,
	})
}

// send writes the volume's content, less what the pod finds in its image.
func (p *plan) send(w io.Writer) error {
	archive := tarball.Stream(func(w io.Writer) error { return p.copy.Pack(w, p.own...) })
	defer archive.Close()
	return tarball.Thin(w, archive, func(header *tar.Header) string {
		top, name, _ := strings.Cut(header.Name, "/")
		n, err := strconv.Atoi(top)
		if err != nil {
			return ""
		}
		return p.images.Held(path.Join(p.copy.Sent[n].Target, name), header.Size, header.ModTime)
	})
}
