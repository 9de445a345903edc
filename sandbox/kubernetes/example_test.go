package kubernetes_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/sandbox/kubernetes"
)

// A sandbox in the cluster of the current kubeconfig.
func Example() {
	engine := &kubernetes.Engine{Namespace: "sandboxrun", Registry: "registry.example.com/team/sandboxes"}
	options := sandbox.Options{Policy: &policy.Policy{Workdir: policy.Workdir{Copy: true}}}
	box, err := sandbox.Start(context.Background(), engine, options)
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()
	fmt.Println("proved on Kubernetes", box.Report().Sandbox.EngineVersion)
}
