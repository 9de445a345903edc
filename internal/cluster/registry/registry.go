// Package registry puts what pods have in common in the user's registry, so that nodes
// fetch it once and none of it goes through the API server.
package registry

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/docker/go-units"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/workspace/snapshot"
	"github.com/sandboxrun/sandboxrun/policy"
)

// maxRemembered bounds the memory of a batch that has many workdirs.
const maxRemembered = 64

// patience is how long a registry may take to begin an answer.
const patience = time.Minute

// Registry is one repository. It is safe for concurrent use.
type Registry struct {
	repository name.Repository
	transport  *http.Transport

	// mu is held for a whole Publish, so that the first task does the work and the others find it done.
	mu     sync.Mutex
	pushed map[v1.Hash]bool
	shared map[string]*shared
}

// New contacts nothing. The error is a *policy.Error.
func New(repository string) (*Registry, error) {
	const fix = "name a private repository that you can push to and the nodes can pull from, " +
		"as HOST/NAME with no tag, in --registry or SANDBOXRUN_REGISTRY"
	if repository == "" {
		return nil, &policy.Error{Message: "the kubernetes engine needs a registry", Fix: fix}
	}
	// Strict, or a bare name would mean a public registry.
	parsed, err := name.NewRepository(repository, name.StrictValidation)
	if err != nil || strings.Contains(repository, "//") {
		return nil, &policy.Error{Message: fmt.Sprintf("%.200q is no repository", repository), Fix: fix}
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: patience}).DialContext,
		TLSHandshakeTimeout: patience / 6, ResponseHeaderTimeout: patience, IdleConnTimeout: patience,
	}
	return &Registry{repository: parsed, transport: transport, pushed: map[v1.Hash]bool{}, shared: map[string]*shared{}}, nil
}

// Credentials lists the files in which a login may be.
func Credentials() []string {
	return []string{filepath.Join(config.Dir(), config.ConfigFileName), os.Getenv("REGISTRY_AUTH_FILE")}
}

// Check fails unless we may push.
func (r *Registry) Check(ctx context.Context) error {
	checked := make(chan error, 1) // The library takes no context here.
	go func() {
		checked <- remote.CheckPushPermission(r.repository.Tag("latest"), authn.DefaultKeychain, r.transport)
	}()
	select {
	case err := <-checked:
		return r.explain(err)
	case <-ctx.Done():
		return r.explain(context.Cause(ctx))
	}
}

func (r *Registry) explain(err error) error {
	if err != nil {
		return fmt.Errorf("cannot push to %s: %w: check its name, or run `docker login`", r.repository, err)
	}
	return nil
}

// Published names two images by the digests that we computed.
type Published struct {
	// Image is the sandbox's. FillImage also has the shared files, of which a task may hide some.
	Image, FillImage string

	shared []*shared
}

// Held returns the name under which FillImage has a file of the sandbox, or "".
func (p *Published) Held(target string, size int64, modified time.Time) string {
	id := idOf(target, size, modified)
	if slices.ContainsFunc(p.shared, func(s *shared) bool { return s.held[id] }) {
		return id.String()
	}
	return ""
}

// Publish pushes what the registry lacks of a root directory with layers on top.
func (r *Registry) Publish(
	ctx context.Context, root string, layers []layer.Layer, sharing layer.Sharing, progress func(string),
) (*Published, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	blobs, err := rootBlobs(root, layers, snapshot.NewFinder(sharing.Secrets))
	if err != nil {
		return nil, err
	}
	var p Published
	if p.Image, err = r.push(ctx, blobs, progress); err != nil {
		return nil, err
	}
	for _, dir := range sharing.Dirs {
		s, err := r.share(dir, sharing.Secrets)
		if err != nil {
			return nil, fmt.Errorf("making a layer of what tasks share: %w", err)
		}
		if s != nil {
			p.shared = append(p.shared, s)
			blobs = append(blobs, s.blob)
		}
	}
	p.FillImage, err = r.push(ctx, blobs, progress)
	return &p, err
}

func (r *Registry) share(dir layer.SharedDir, secrets []string) (s *shared, err error) {
	key := fmt.Sprintf("%q %q %#v %q", dir.Dir, dir.Target, dir.Except, secrets)
	s, known := r.shared[key]
	if known {
		return s, nil
	}
	if s, err = newShared(dir, secrets); err != nil {
		return nil, err
	}
	if len(r.shared) >= maxRemembered {
		clear(r.shared)
	}
	r.shared[key] = s
	return s, nil
}

// rootBlobs gives each tree and program a layer of its own, with those that change least first.
func rootBlobs(root string, layers []layer.Layer, finder *snapshot.Finder) ([]blob, error) {
	replaced := map[string]bool{}
	var trees []string
	var programs []layer.Layer
	var small layer.Layer
	for _, entry := range slices.Concat(layers...) {
		if entry.Opaque || entry.Tree != "" {
			replaced[entry.Path] = true
		}
		entry.Opaque = false
		switch {
		case finder.In(entry.Data):
			return nil, fmt.Errorf("%s holds a secret, and would be stored in the registry: take the value out of it", entry.Path)
		case entry.Tree != "":
			trees = append(trees, entry.Tree)
		case entry.Source != "":
			programs = slices.Insert(programs, 0, layer.Layer{entry})
		case !entry.Dir || !slices.ContainsFunc(small, func(e layer.Entry) bool { return e.Path == entry.Path }):
			small = append(small, entry)
		}
	}
	var blobs []blob
	for _, dir := range append([]string{root}, trees...) {
		b, err := treeBlob(dir, replaced)
		if err != nil {
			return nil, err
		}
		blobs = append(blobs, b)
		replaced = nil
	}
	for _, l := range append(programs, small) {
		key, err := l.Key("")
		if err != nil {
			return nil, err
		}
		b, err := newBlob(key, func(w io.Writer) error { return l.WriteTar(w) })
		if err != nil {
			return nil, err
		}
		blobs = append(blobs, b)
	}
	return blobs, nil
}

// push returns the name of an image with these layers. It has no variable, volume or command of its own.
func (r *Registry) push(ctx context.Context, blobs []blob, progress func(string)) (string, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
	})
	for _, b := range blobs {
		b.onPush = func() {
			progress(fmt.Sprintf("pushing a layer of %s to %s", units.BytesSize(float64(b.Bytes)), r.repository))
		}
		l, _ := partial.CompressedToLayer(b) // it cannot fail
		if err == nil {
			image, err = mutate.AppendLayers(image, l)
		}
	}
	if err != nil {
		return "", err
	}
	digest, err := image.Digest()
	if err == nil && !r.pushed[digest] {
		// The tag keeps a registry from collecting it. The library sends only what is missing.
		err = r.explain(remote.Write(r.repository.Tag("sandboxrun-"+digest.Hex[:16]), image, remote.WithContext(ctx),
			remote.WithTransport(r.transport), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithJobs(1)))
		r.pushed[digest] = err == nil
	}
	return r.repository.Digest(digest.String()).Name(), err
}
