package engines

import (
	"path/filepath"

	"github.com/sandboxrun/sandboxrun/internal/cluster/api"
	"github.com/sandboxrun/sandboxrun/internal/cluster/registry"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/sandbox/kubernetes"
)

// ClusterFlags are those that only the kubernetes engine reads.
var ClusterFlags = []string{"kube-context", "namespace", "pod-template", "registry"}

func newCluster(flag func(name string) string) (*kubernetes.Engine, error) {
	if flag("runtime") != "" {
		return nil, &policy.Error{
			Message: "--runtime means nothing to the kubernetes engine", Fix: "give a runtimeClassName in --pod-template",
		}
	}
	engine := &kubernetes.Engine{
		Context: flag("kube-context"), Namespace: flag("namespace"), PodTemplate: flag("pod-template"), Registry: flag("registry"),
	}
	return engine, engine.Validate()
}

// Cluster returns the kubernetes engine if that is the one, and else nil.
func Cluster(engine sandbox.Engine) *kubernetes.Engine {
	if e, ok := engine.(*either); ok {
		return e.cluster
	}
	cluster, _ := engine.(*kubernetes.Engine)
	return cluster
}

// Credentials returns the absolute paths of the cluster's and the registry's, which a CI job often writes beside its checkout.
func Credentials() (files []string) {
	for _, file := range append(api.Credentials(), registry.Credentials()...) {
		if absolute, err := filepath.Abs(file); err == nil && file != "" {
			files = append(files, absolute)
		}
	}
	return files
}
