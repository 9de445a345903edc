package oci

import (
	"context"
	"slices"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// systemFiles are what a daemon would supply. With every mount point in place,
// the runtime has nothing to write in a root that other sandboxes share.
var systemFiles = layer.Layer{
	{Path: "/proc", Mode: 0o755, Dir: true, Opaque: true},
	{Path: "/sys", Mode: 0o755, Dir: true, Opaque: true},
	{Path: "/dev", Mode: 0o755, Dir: true, Opaque: true},
	{Path: "/etc", Mode: 0o755, Dir: true},
	{Path: "/etc/hostname", Mode: 0o644, Data: []byte(evidence.Hostname + "\n")},
	{Path: "/etc/hosts", Mode: 0o644, Data: []byte("127.0.0.1 localhost " + evidence.Hostname + "\n::1 localhost\n")},
	{Path: "/etc/resolv.conf", Mode: 0o644, Data: []byte("nameserver 127.0.0.1\n")},
}

func openImage(ctx context.Context, spec *sandbox.Spec) (*images.Image, error) {
	if spec.Build != nil {
		return spec.Build.Open(ctx, spec.Progress)
	}
	return images.Open(ctx, spec.Image, spec.Progress)
}

// rootfs returns the image with the layers on top. An overlay mount would need
// no cache, but runc refuses one on / and gVisor has none.
func rootfs(ctx context.Context, image *images.Image, layers []layer.Layer) (string, error) {
	dir := image.Dir
	pending := systemFiles
	for _, l := range layers {
		tree, isTree := l.Tree()
		if !isTree {
			l = slices.Concat(pending, l)
			pending = nil
		}
		key, err := l.Key(dir)
		if err != nil {
			return "", err
		}
		if isTree {
			dir, err = image.Graft(ctx, dir, key, tree.Tree)
		} else {
			dir, err = image.Derive(ctx, dir, key, l.WriteTar)
		}
		if err != nil {
			return "", err
		}
	}
	return dir, nil
}
