package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/cluster/api"
	"github.com/sandboxrun/sandboxrun/internal/cluster/pod"
	"github.com/sandboxrun/sandboxrun/internal/cluster/registry"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/sandbox/kubernetes"
)

const (
	applyManifest = "have an administrator apply 'sandboxrun cluster manifest'"
	// clusterPatience is for a diagnosis. A run waits for longer.
	clusterPatience = 10 * time.Minute
)

// examineCluster makes nothing in the cluster.
func examineCluster(ctx context.Context, engine *kubernetes.Engine) []Finding {
	repository := cmp.Or(engine.Registry, os.Getenv("SANDBOXRUN_REGISTRY"))
	target, err := registry.New(repository)
	if err == nil {
		err = target.Check(ctx)
	}
	findings := []Finding{find("registry", "you can push to "+repository, err, Missing)}

	client, err := api.New(engine.Context, engine.Namespace)
	if _, unusable := engine.Host(ctx); err != nil || unusable != nil {
		return findings // The engine's own finding says why.
	}
	rights := examineRights(ctx, client)
	if findings = append(findings, rights...); Healthy(rights) {
		findings = append(findings, examineAdmission(ctx, client))
	}
	return findings
}

func examineRights(ctx context.Context, client *api.Client) (findings []Finding) {
	for _, right := range client.Rights() {
		switch has, err := client.Has(ctx, right); {
		case err != nil:
			return []Finding{{"rights", Missing, "the cluster does not say what you may do: " + err.Error()}}
		case !has:
			findings = append(findings, Finding{"rights", Missing,
				fmt.Sprintf("you may not %s in %s: %s, and bind its Role to you", right, client.Namespace, applyManifest)})
		}
	}
	if len(findings) == 0 {
		return []Finding{{"rights", OK, fmt.Sprintf("you have all %d in %s", len(client.Rights()), client.Namespace)}}
	}
	return findings
}

// examineAdmission shows the server a Job of our shape and a looser one, in dry runs.
func examineAdmission(ctx context.Context, client *api.Client) Finding {
	image := "image@sha256:" + strings.Repeat("0", 64)
	job := pod.Request{
		Name: "sandboxrun-doctor", Runner: client.Runner, Image: image, FillImage: image, UID: pod.NewUID(), GID: 1,
		Limits: evidence.Limits{CPUs: 1, Memory: 1 << 30, Tmp: 1 << 20, Shm: 1 << 20, Timeout: time.Minute}, Template: &pod.Template{},
	}.Job()
	if err := client.Try(ctx, job); err != nil && !pod.Passes(err.Error()) {
		return find("admission", "", err, Missing)
	}
	job.Spec.Template.Spec.HostPID = true
	err := client.Try(ctx, job)
	if err == nil || pod.Passes(err.Error()) {
		err = errors.New("the namespace also takes Jobs that are no sandboxes, so your rights there can reach its nodes: " +
			applyManifest)
	} else if api.Denied(err) {
		err = nil
	}
	return find("admission", "a sandbox is admitted, and a looser pod is not", err, Warning)
}
