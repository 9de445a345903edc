package e2e

// These tests have a real API server with its controllers, and no node.

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/wall/walltest"
)

// newLightTenant also returns the flag of a small image, since no pod will run.
func newLightTenant(t *testing.T) (u *tenant, image string) {
	u = newTenant(t)
	return u, "--image=rootfs:" + u.tinyRoot("")
}

func TestTheManifestAdmitsOnlySandboxes(t *testing.T) {
	t.Parallel()
	u, image := newLightTenant(t)
	template := u.write(u.Home+"/pod.yaml", "metadata: {labels: {team: blue}}\nspec: {nodeSelector: {pool: none}}")
	u.Env = append(u.Env, "TOKEN=canary-secret")
	run := u.start("exec", image, "--pod-template", template, "--env=TOKEN", "--cpus=1.5", "--", "echo", "canary-command")
	pod := u.nextPod()
	assert.NotContains(t, u.kubectl("get", "jobs,pods", "-o", "json"), "canary-")
	run.await("waiting for the cluster: no nodes available").signal(syscall.SIGINT).wait().ends(record.Interrupted)
	u.awaitNothingLeft()

	assert.Equal(t, "blue none", pod.Labels["team"]+" "+pod.Spec.NodeSelector["pool"])
	assert.Equal(t, corev1.PodQOSGuaranteed, pod.Status.QOSClass)
	limits := pod.Spec.Containers[0].Resources.Limits
	assert.Equal(t, "1500m 1Gi", limits.Cpu().String()+" "+limits.Memory().String())

	admit := func(edit func(*corev1.PodSpec)) error {
		copied := corev1.Pod{TypeMeta: pod.TypeMeta, ObjectMeta: metav1.ObjectMeta{Name: "copy"}, Spec: *pod.Spec.DeepCopy()}
		edit(&copied.Spec)
		manifest, _ := json.Marshal(copied)
		_, err := u.try(string(manifest), "create", "--validate=false", "--dry-run=server", "--filename=-")
		return err
	}
	require.NoError(t, admit(func(*corev1.PodSpec) {}))
	for _, row := range podWeakenings {
		if !row.admitted {
			assert.ErrorContains(t, admit(row.edit), "ValidatingAdmissionPolicy 'sandboxrun-"+u.namespace+"'", row.name)
		}
	}
}

// inject has a webhook change each new pod of the namespace.
func (u *tenant) inject(edit func(*corev1.PodSpec)) {
	var called atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct {
			Request struct {
				UID    string
				Object corev1.Pod
			}
		}
		_ = json.NewDecoder(r.Body).Decode(&review)
		if called.Store(true); review.Request.Object.Name != "any" {
			edit(&review.Request.Object.Spec)
		}
		spec, _ := json.Marshal(review.Request.Object.Spec)
		patch, _ := json.Marshal(fmt.Appendf(nil, `[{"op": "replace", "path": "/spec", "value": %s}]`, spec))
		fmt.Fprintf(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
			"response": {"uid": %q, "allowed": true, "patchType": "JSONPatch", "patch": %s}}`, review.Request.UID, patch)
	}))
	u.t.Cleanup(server.Close)
	authority, _ := json.Marshal(authorityOf(server))
	u.create(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
  - name: injector.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: %[2]q, caBundle: %[3]s}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]`, u.namespace, server.URL, authority))
	u.eventually("the webhook", func() bool {
		_, _ = u.try("", "run", "any", "--image=any", "--dry-run=server")
		return called.Load()
	})
}

func TestAPodThatAdmissionChangedIsRefused(t *testing.T) {
	t.Parallel()
	u, image := newLightTenant(t)
	var row atomic.Pointer[podWeakening]
	row.Store(&podWeakenings[1])
	u.inject(func(s *corev1.PodSpec) { row.Load().edit(s) })
	assert.Regexp(t, "does not admit the pod: .*and no other", u.sh("true", image).ends(record.Refused).Stderr)

	u.dropPolicy()
	for _, next := range podWeakenings {
		row.Store(&next)
		run := u.sh("touch ran", image)
		u.requireRefused(run, "kernel.engine")
		assert.Contains(t, run.Stderr, next.field, next.name)
	}
	u.awaitNothingLeft()
}

func TestDoctorNamesWhatAClusterLacks(t *testing.T) {
	t.Parallel()
	u, image := newLightTenant(t)
	doctor := func(flags ...string) string {
		return u.run(append([]string{"doctor", "--engine=kubernetes", image}, flags...)...).exits(1).Stdout
	}
	assert.Regexp(t, `missing +registry +cannot push to 127.0.0.1:1/any(?s:.*)ok +rights .*\nok +admission`,
		doctor("--registry=127.0.0.1:1/any"))
	assert.Contains(t, doctor("--kube-context=other"), `context "other" does not exist`)
	assert.Equal(t, 10, strings.Count(doctor("--namespace=default"), "you may not"))

	u.dropPolicy()
	u.kubectl("label", "namespace", u.namespace, "--overwrite", "pod-security.kubernetes.io/enforce=baseline")
	assert.Regexp(t, `warning +admission +the namespace also takes(?s:.*)missing +sandbox .*violates PodSecurity.*NET_ADMIN`,
		doctor())

	u.kubectl("patch", "role", "sandboxrun", "--type=json", `--patch=[{"op": "remove", "path": "/rules/1"}]`)
	assert.Regexp(t, `(missing +rights +you may not (list|watch) (pods|events) .*\n){4}ok`, doctor())
	assert.Regexp(t, `cannot list resource "(pods|events)".*doctor`, u.sh("true", image).ends(record.Refused).Stderr)
	u.awaitNothingLeft()
}

func TestAFullQuotaWaitsAndUsesNoTime(t *testing.T) {
	t.Parallel()
	u, image := newLightTenant(t)
	u.kubectl("create", "quota", "jobs", "--hard=count/jobs.batch=0")
	u.kubectl("create", "quota", "pods", "--hard=pods=0")
	run := u.start("exec", image, "--timeout=1s", "--", "true").await("exceeded quota: jobs")
	u.kubectl("delete", "quota", "jobs")
	run.await("waiting for the cluster: exceeded quota: pods")
	u.kubectl("delete", "quota", "pods")
	run.await("no nodes available")

	// No node is here to say so.
	u.kubectl("patch", "pod", u.nextPod().Name, "--subresource=status", `--patch={"status": {"initContainerStatuses":
		[{"name": "isolate", "state": {"waiting": {"reason": "ErrImagePull", "message": "401 \u001b[2J"}}}]}}`)
	assert.Regexp(t, `cannot pull the image \(ErrImagePull\): 401 [^\x1b]*imagePullSecrets`, run.wait().ends(record.Refused).Stderr)
	u.awaitNothingLeft()
}

func TestAStartThatLosesItsPodsIsNoVerdict(t *testing.T) {
	t.Parallel()
	u, image := newLightTenant(t)
	run := u.start("exec", image, "--", "true")
	for range 3 {
		u.kubectl("delete", "pod", u.nextPod().Name)
	}
	assert.Contains(t, run.wait().ends(record.Interrupted).result().Reason, "the cluster lost the sandbox")
	assert.Equal(t, 2, strings.Count(run.Stderr, "starting another"))
	u.awaitNothingLeft()
}

func TestAPodThatNoSchedulerHeedsSaysSo(t *testing.T) {
	t.Parallel()
	u, image := newLightTenant(t)
	run := u.start("exec", image, "--pod-template", u.write(u.Home+"/pod.yaml", "spec: {schedulerName: absent}"), "--", "true")
	run.await(`the scheduler "absent" has not placed the pod`).signal(syscall.SIGINT).wait().ends(record.Interrupted)
	assert.Contains(t, u.sh("true", image, "--pids=39").Stderr, "set it to 40 or more")
}

func TestAKillThatTheRuntimeDoesNotExplainIsNoDisruption(t *testing.T) {
	t.Parallel()
	u, image := newLightTenant(t)
	_, template := u.simulateNode(func(p walltest.Process) int {
		if p.Args[0] == "greedy" {
			return 137
		}
		return 0
	})
	assert.Contains(t, u.run("exec", image, template, "--", "greedy").ends(record.OutOfMemory).Stderr, "--memory")
}

func TestASandboxThatGaveUpOnItsRunnerIsReplaced(t *testing.T) {
	t.Parallel()
	u, image := newLightTenant(t)
	node, template := u.simulateNode(func(walltest.Process) int { return 0 })
	node.late.Store(2)
	assert.Equal(t, 2, strings.Count(u.run("exec", image, template, "--", "true").ends(record.Success).Stderr, "starting another"))
}

func TestMistakesAboutAClusterAreTheUsers(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Engine, u.Runtime = kubernetes, ""
	assert.Contains(t, u.sh("true").exits(2).Stderr, "SANDBOXRUN_REGISTRY")
	u.Env = append(u.Env, "SANDBOXRUN_REGISTRY=127.0.0.1:1/any")
	loose := "--pod-template=" + u.write(u.Home+"/pod.yaml", "spec:\n  hostNetwork: true")
	for flag, cause := range map[string]string{
		loose: "line 2: spec.hostNetwork", "--copy=false": "only work on a copy", "--runtime=runsc": "runtimeClassName",
		"--namespace=A_B": "cannot name a namespace", "--registry=bare": "HOST/NAME",
	} {
		assert.Contains(t, u.sh("true", flag).exits(2).Stderr, cause)
	}
	u.run("batch", loose, "--out=out", u.tasks("id: a, prompt: Go.")).exits(2)
	assert.Contains(t, u.sh("true", "--engine=oci", "--namespace=a").exits(2).Stderr, "add --engine kubernetes")
	assert.Contains(t, u.sh("true").ends(record.Refused).Stderr, "set KUBECONFIG")
	for _, namespace := range []string{"default", "kube-system", "a\nkind: Pod", ""} {
		assert.Empty(t, u.run("cluster", "manifest", "--namespace="+namespace).exits(2).Stdout)
	}
}

func TestTheExampleOfShardsIsValidAndHasItsRights(t *testing.T) {
	t.Parallel()
	u := newTenant(t)
	runners := u.namespace + "-runners"
	u.kubectl("create", "namespace", runners)
	example, err := os.ReadFile("../docs/examples/kubernetes-shards.yml")
	require.NoError(t, err)
	renamed := strings.NewReplacer("namespace: sandboxrun", "namespace: "+u.namespace, "namespace: agents", "namespace: "+runners)
	file := u.write(u.Home+"/shards.yml", renamed.Replace(string(example)))
	// An empty name lets each object have its own namespace. The quota keeps the runners from being made.
	u.kubectl("create", "quota", "none", "--hard=pods=0", "--namespace="+runners)
	u.kubectl("create", "--validate=strict", "--filename="+file, "--namespace=")
	u.token = u.kubectl("create", "token", "runner", "--namespace="+runners)
	u.useServer(u.admin.Host, u.admin.CAData)
	assert.Regexp(t, `ok +rights .*\nok +admission`, u.run("doctor", "--engine=kubernetes", "--registry=127.0.0.1:1/any").Stdout)
}
