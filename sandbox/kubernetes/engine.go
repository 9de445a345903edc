// Package kubernetes runs each sandbox as a Job in a cluster, where the same probes prove it. It works
// only on a copy of the workdir. Keys, hooks and the gateway stay with the runner.
//
// The namespace must admit the pods: `sandboxrun cluster manifest` prints one that admits no others.
package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/sandboxrun/sandboxrun/internal/cluster/api"
	"github.com/sandboxrun/sandboxrun/internal/cluster/pod"
	"github.com/sandboxrun/sandboxrun/internal/cluster/registry"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Engine is a [sandbox.Engine]. It finds its cluster as kubectl does. Do not change or copy it after
// its first use. Sandboxes of one Engine share its watches, and what it has pushed.
type Engine struct {
	// Context and Namespace default to those of the kubeconfig.
	Context, Namespace string
	// Registry is a private repository, as HOST/NAME, for the images of the pods. It defaults to SANDBOXRUN_REGISTRY.
	Registry string
	// PodTemplate, if set, is a file with placement, labels, pull secrets and a runtime class for each pod.
	PodTemplate string

	checkOnce sync.Once
	mistake   error
	template  *pod.Template
	registry  *registry.Registry

	mu     sync.Mutex
	client *api.Client
	host   sandbox.Host
}

// Validate checks the fields, and contacts nothing. Its error is a *policy.Error, which a start would also return.
func (e *Engine) Validate() error {
	e.checkOnce.Do(func() {
		var templateErr, registryErr error
		e.template, templateErr = pod.LoadTemplate(e.PodTemplate)
		e.registry, registryErr = registry.New(cmp.Or(e.Registry, os.Getenv("SANDBOXRUN_REGISTRY")))
		e.mistake = errors.Join(templateErr, registryErr, pod.CheckNamespace(cmp.Or(e.Namespace, "default")))
	})
	return e.mistake
}

// Host implements [sandbox.Engine]. Its CPUs and Memory are only bounds: whether a node has room is the scheduler's to say.
func (e *Engine) Host(ctx context.Context) (sandbox.Host, error) {
	host := sandbox.Host{Engine: evidence.Kubernetes, Arch: runtime.GOARCH, CPUs: 1 << 16, Memory: 1 << 50}
	if err := e.Validate(); err != nil {
		return host, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.client != nil {
		return e.host, nil
	}
	client, err := api.New(e.Context, e.Namespace)
	if err != nil {
		return host, err
	}
	if host.Version, err = client.Version(ctx); err != nil {
		return host, err
	}
	// It brought exec over WebSockets, and admission policies.
	if v, err := version.ParseGeneric(host.Version); err != nil || v.LessThan(version.MajorMinor(1, 30)) {
		return host, fmt.Errorf("the cluster has Kubernetes %.40q: sandboxrun needs 1.30 or later", host.Version)
	}
	host.Runtime = cmp.Or(e.template.RuntimeClass(), "the node's default")
	e.client = client
	e.host = host
	return host, nil
}

// Sweep implements [sandbox.Engine]. There is nothing to do: a pod ends with its streams, and the cluster removes its Job.
func (*Engine) Sweep(context.Context) error { return nil }
