//go:build cluster

package e2e

// These tests need a node. 'make test-cluster' runs them.

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

const podLimits = "limits: {cpus: 1, memory: 1GiB, pids: 256, timeout: 20m}\n"

func TestClusterProbesTripWhenTheClusterLies(t *testing.T) {
	t.Parallel()
	u := newTenant(t)
	u.dropPolicy()
	for _, row := range podWeakenings {
		if row.trips != "" {
			t.Run(row.name, func(t *testing.T) {
				u.t = t
				u.behind(&front{weaken: row.edit})
				u.requireRefused(u.sh("touch ran", "--cpus=1"), row.trips)
			})
		}
	}
}

func TestClusterDoctorStartsAPod(t *testing.T) {
	t.Parallel()
	u := newTenant(t)
	assert.Regexp(t, `ok +sandbox +\d+ probes passed on kubernetes`, u.run("doctor", "--engine=kubernetes").exits(0).Stdout)
	u.awaitNothingLeft()
}

func TestClusterLearnsNothingOfTheWork(t *testing.T) {
	t.Parallel()
	u := newTenant(t)
	u.Env = append(u.Env, "TOKEN=canary-secret", "KUBECONFIG="+u.write("kubeconfig", u.read(lastValue(u.Env, "KUBECONFIG"))))
	u.Env = append(u.Env, "DOCKER_CONFIG="+filepath.Dir(u.write("login/config.json", "{}")))
	u.write("code", "canary-code")
	run, resume := u.paused(`cat code; echo $TOKEN >&2; test ! -s kubeconfig; test ! -s login/config.json
		test -z "$(ls /.sandboxrun/held)"; no "echo canary- >/dev/termination-log"
		no "echo canary- >/.sandboxrun/sealed/termination-log"; no "echo canary- >/proc/1/fd/1"`,
		"put made; chmod 0 made; mkdir -p d/e; put d/e/f; chmod 0 d; exit 3", "--env=TOKEN")
	pod := u.nextPod()
	known := u.kubectl("get", "jobs,pods,events", "-o", "json") + u.kubectl("logs", pod.Name, "--all-containers")
	assert.NotContains(t, known, "canary-")
	assert.Equal(t, []string{"d/e/f", "made"}, resume().exits(3).result().ChangedFiles)
	assert.NoFileExists(t, u.path("made"))

	report := run.verification()
	assert.Contains(t, withStatus(report, verify.Pass), "filesystem.termination-log")
	assert.Contains(t, u.read(filepath.Join(run.Out, record.VerificationFile)),
		fmt.Sprint("256 processes, by RLIMIT_NPROC for the pod's own user ", *pod.Spec.SecurityContext.RunAsUser))
	assert.NotContains(t, u.sh("true", "--pids=40").exits(0).Stderr, "pushing")
	u.awaitNothingLeft()
}

func TestClusterRunsABatchWithAGateAndSendsWhatItSharesOnce(t *testing.T) {
	t.Parallel()
	u := newTenant(t)
	const shared = 4 << 20
	bulk := make([]byte, shared)
	_, _ = rand.Read(bulk)
	// Git would store again a file that is as new as its index.
	require.NoError(t, os.Chtimes(u.write("bulk", string(bulk)), time.Time{}, time.Now().Add(-time.Hour)))
	u.write("sum.py", "print(2 - 2) # canary-code\n")
	u.write(".env", "canary-hidden")
	policy := u.cachedProject(fmt.Sprintf("mkdir deps; head -c %d /dev/urandom | tee deps/pkg >~/cache", shared), `
permissions: {deny: [Read(.env)]}
env: {pass: [TOKEN]}
hooks: {gate: {run: cmp deps/pkg ~/cache && grep -q 2.+.2 sum.py, fresh: true}}`)
	u.write("local.conf", "token=canary-secret-value")
	u.Env = append(u.Env, "TOKEN=canary-secret-value")
	m := u.model(scripted.Say("Done."), scripted.Bash("sed -i s/-/+/ sum.py; git commit -qam fix"), scripted.Say("Fixed."))
	f := u.behind(&front{})

	tasks := u.tasks("id: a, prompt: First.", "id: b, prompt: Second.")
	run := u.start("batch", policy, "--timeout=30m", "--jobs=1", "--mode=bypassPermissions", "--out="+u.Home+"/out", tasks)
	var pod corev1.Pod
	u.eventually("a task's pod, after that of the set-up", func() bool {
		pod = u.nextPod()
		return pod.Spec.InitContainers[1].Image != pod.Spec.Containers[0].Image
	})
	u.eventually("the first task's end", func() bool {
		_, err := record.ReadResult(u.Home + "/out/a")
		return err == nil
	})
	f.bytes.Store(0) // The second's pod takes seconds to start.
	run.wait().exits(0)
	assert.Equal(t, []string{"a success 1", "b success 1"}, u.outcomes(u.Home+"/out"))
	assert.Contains(t, u.read(u.Home+"/out/a/changes.patch"), "+print(2 + 2)")
	assert.Less(t, f.bytes.Load(), int64(shared/2), "the task's pod and its gate's have had three larger files")
	asked := 0
	for _, request := range m.Requests() {
		asked += len(request.Body)
	}
	t.Logf("a task took %d bytes through the API server, %d of them in %d requests to the model",
		f.bytes.Load(), asked/2, len(m.Requests())/2)

	stored := ""
	for _, l := range layersOf(t, pod.Spec.InitContainers[1].Image)[len(layersOf(t, pod.Spec.Containers[0].Image)):] {
		stored += contentOf(t, l)
	}
	for text, want := range map[string]bool{"canary-code": true, "canary-hidden": false, "canary-secret": false} {
		assert.Equal(t, want, strings.Contains(stored, text), text)
	}
	u.awaitNothingLeft()
}

func (u *tenant) evict() {
	eviction, _ := json.Marshal(map[string]string{"name": u.nextPod().Name})
	_, err := u.try(fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": %s}`, eviction),
		"create", "--raw", "/api/v1/namespaces/"+u.namespace+"/pods/"+u.nextPod().Name+"/eviction", "--filename=-")
	require.NoError(u.t, err)
}

func TestClusterLosesASandbox(t *testing.T) {
	t.Parallel()
	u := newTenant(t)
	run, _ := u.paused("put a", "")
	u.evict()
	assert.Contains(t, run.wait().ends(record.Interrupted).result().Reason, "the cluster lost the sandbox: EvictionByEvictionAPI")

	f := u.behind(&front{})
	run, _ = u.paused("put a", "")
	f.cut()
	assert.Contains(t, run.wait().ends(record.Interrupted).result().Reason, "the cluster lost the sandbox")
	u.awaitNothingLeft()
}

func TestClusterBatchRepeatsAndResumes(t *testing.T) {
	t.Parallel()
	u := newTenant(t)
	// Each attempt waits here until the test lets it go on.
	arrived := make(chan net.Conn)
	port := serveTCP(t, func(conn net.Conn) {
		arrived <- conn
		_, _ = io.Copy(io.Discard, conn)
	})
	u.model(scripted.Bash(fmt.Sprintf("head -1 </dev/tcp/localhost/%d >made", port)), scripted.Say("Done."))
	args := []string{
		"batch", u.policy(podLimits), fmt.Sprint("--allow-host=localhost:", port), "--mode=bypassPermissions",
		"--gate=test -s made", "--out=" + u.Home + "/out", u.tasks("id: a, prompt: Go., attempts: 1"),
	}
	run := u.start(args...)
	<-arrived
	u.evict()
	run.await("repeating the attempt (1 of 3)")
	<-arrived
	run.signal(syscall.SIGKILL).wait()
	u.awaitNothingLeft()

	run = u.start(args...)
	_, _ = io.WriteString(<-arrived, "go on\n")
	run.wait().exits(0)
	assert.Equal(t, []string{"a success 1"}, u.outcomes(u.Home+"/out"))
}

func TestClusterHoldsTheCopyToItsLimit(t *testing.T) {
	t.Parallel()
	u := newTenant(t)
	run := u.sh("echo kept >kept; fallocate -l 12M big; sleep 600", u.policy("limits: {memory: 1GiB, disk: 8MiB, timeout: 15m}"))
	assert.Contains(t, run.ends(record.PolicyViolation).Stderr, "past limits.disk")
	assert.Contains(t, run.result().ChangedFiles, "kept")
	_, err := os.Stat(u.path("big"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}
