package pod

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/policy"
)

func load(t *testing.T, content string) (*Template, error) {
	path := filepath.Join(t.TempDir(), "pod.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return LoadTemplate(path)
}

const placed = `apiVersion: v1
kind: Pod
metadata:
  labels: {team: blue}
spec:
  nodeSelector: {pool: agents}
  tolerations: [{key: spot, operator: Exists}]
  imagePullSecrets: [{name: pull}]
  runtimeClassName: kata
`

func TestATemplateIsTheSameHoweverItIsSaved(t *testing.T) {
	want, err := load(t, placed)
	require.NoError(t, err)
	job := Request{Template: want}.Job()
	assert.Equal(t, "blue", job.Labels["team"], "a queue reads the Job's")
	assert.Equal(t, "blue", job.Spec.Template.Labels["team"])
	spec := job.Spec.Template.Spec
	assert.Subset(t, spec.NodeSelector, map[string]string{"pool": "agents", corev1.LabelOSStable: "linux"})
	assert.Equal(t, "spot pull kata", spec.Tolerations[0].Key+" "+spec.ImagePullSecrets[0].Name+" "+*spec.RuntimeClassName)

	asJSON, err := yaml.YAMLToJSON([]byte(placed))
	require.NoError(t, err)
	for _, saved := range []string{
		"\uFEFF" + strings.ReplaceAll(placed, "\n", "\r\n"), "---\n" + placed + "---\n", "---\n---\n" + placed, string(asJSON),
		strings.NewReplacer("spec", "Spec", "nodeSelector", "nodeselector").Replace(placed),
	} {
		got, err := load(t, saved)
		require.NoError(t, err, saved)
		assert.Equal(t, want, got, saved)
	}
}

func TestATemplateCannotLoosenThePod(t *testing.T) {
	for content, cause := range map[string]string{
		"spec:\n  hostNetwork: true":                        "line 2: spec.hostNetwork is not for",
		"Spec: {HOSTPID: true}":                             "spec.HOSTPID is not for",
		"spec: {containers: [{name: a}]}":                   "spec.containers is not for",
		"spec: {volumes: [{name: a, hostPath: {path: /}}]}": "spec.volumes is not for",
		"spec: {serviceAccountName: admin}":                 "spec.serviceAccountName is not for",
		"spec: {<<: {securityContext: {runAsUser: 0}}}":     "spec.securityContext is not for",
		"metadata: {annotations: {a: b}}":                   "metadata.annotations is not for",
		"metadata: {labels: {sandboxrun/runner: other}}":    "sandboxrun or the cluster sets it",
		"metadata: {labels: {a: 'b c'}}":                    `the label "a" cannot be used`,
		"nodeSelector: {a: b}":                              "here it takes apiVersion, kind, metadata, spec",
		"spec: {}\nSpec: {}":                                "given twice",
		"spec: {}\n---\nspec: {hostPID: true}":              "a second YAML document",
		"spec: {tolerations: [{kee: a}]}":                   `unknown field "kee"`,
		"spec: {nodeSelector: {kubernetes.io/arch: s390x}}": "the image is made here",
		"spec:\n  nodeSelector: [a]":                        "line 2: spec.nodeSelector cannot take a value of the type array",
		"":                                                  "is empty",
		"# nothing\n":                                       "is empty",
		"kind: Deployment":                                  "write a Pod",
		"- a":                                               "no part of a Pod",
		"spec: {nodeName: " + strings.Repeat("a", maxTemplate) + "}": "256",
	} {
		_, err := load(t, content)
		assert.ErrorContains(t, err, cause)
		assert.ErrorAs(t, err, new(*policy.Error))
	}
}

func TestAdmissionMayOnlyPlaceAPod(t *testing.T) {
	asked := Request{Image: "a/b@sha256:1", Template: &Template{}}.Job().Spec.Template.Spec
	admitted := asked.DeepCopy()
	admitted.NodeName = "node"
	admitted.ServiceAccountName = "default"
	admitted.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "pull"}}
	admitted.Containers[0].Image = "mirror/b@sha256:1"
	admitted.Containers[0].ImagePullPolicy = corev1.PullAlways
	admitted.Containers[0].Resources.Limits[corev1.ResourceEphemeralStorage] = resource.MustParse("1Gi")
	require.NoError(t, Compare(&asked, admitted))

	admitted.Containers[0].Image = "a/b@sha256:2"
	admitted.Containers[1].Env = []corev1.EnvVar{{Name: "TOKEN", Value: "hunter2"}}
	admitted.EphemeralContainers = []corev1.EphemeralContainer{{}}
	err := Compare(&asked, admitted)
	assert.ErrorContains(t, err,
		"spec.containers[keeper].env was added, spec.containers[sandbox].image was changed, spec.ephemeralContainers was added")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestWhatAStatusMeans(t *testing.T) {
	const waits, refused, disrupted = "waits", "refused", "disrupted"
	failedCreate := func(message string) string { return "{Warning: {reason: FailedCreate, message: '" + message + "'}}" }
	init := func(state string) string {
		return "{Pod: {status: {initContainerStatuses: [{name: isolate, state: " + state + "}]}}}"
	}
	for _, c := range []struct{ state, want, says string }{
		{failedCreate(`pods "a" is forbidden: exceeded quota: q`), waits, "exceeded quota: q"},
		{failedCreate(`Internal error occurred: failed calling webhook`), waits, "failed calling"},
		{failedCreate(`pods "a" is forbidden: failed quota: q: must specify`), refused, "must specify"},
		{failedCreate(`admission webhook "w" denied the request`), refused, `"w" denied`},
		{"{Job: {spec: {suspend: true}}}", waits, "suspended"},
		{init("{waiting: {reason: ErrImagePull, message: pull QPS exceeded}}"), waits, ""},
		{init("{waiting: {reason: ImagePullBackOff, message: unauthorized}}"), refused, "unauthorized"},
		{init("{terminated: {exitCode: 2, message: no right}}"), refused, "keeps its network: no right"},
		{init("{terminated: {exitCode: 128, reason: StartError, message: exec format}}"), refused, "exec format"},
		{"{Pod: {status: {phase: Failed, reason: Evicted, message: low on disk}}}", disrupted, "Evicted low on disk"},
		{"{Pod: {status: {conditions: [{type: DisruptionTarget, status: 'True', reason: PreemptionByScheduler}]}}}", disrupted, "Pree"},
		{
			"{Pod: {status: {conditions: [{type: DisruptionTarget, status: 'True', reason: DeletionByTaintManager}]}}}",
			disrupted, "Taint",
		},
		{"{Job: {status: {conditions: [{type: Failed, status: 'True', reason: DeadlineExceeded}]}}}", disrupted, "Deadline"},
		{"{Deleted: true}", disrupted, "deleted"},
	} {
		var state State
		require.NoError(t, yaml.UnmarshalStrict([]byte(c.state), &state))
		switch err := state.Fault(); c.want {
		case waits:
			require.NoError(t, err, c.state)
			assert.Contains(t, state.Why(), c.says)
		case refused:
			assert.ErrorContains(t, err, c.says)
			assert.NotErrorIs(t, err, wall.ErrDisrupted)
		default:
			assert.ErrorContains(t, err, c.says)
			assert.ErrorIs(t, err, wall.ErrDisrupted)
		}
	}
}
