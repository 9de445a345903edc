package e2e

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

const kubernetes = "kubernetes"

// tenant is a user with a namespace of their own, made from the manifest, and only the rights that it gives.
type tenant struct {
	*user
	namespace string
	admin     *rest.Config
	token     string
}

// clusterEnv is what scripts/with-apiserver and scripts/with-cluster set.
func clusterEnv(t testing.TB) []string {
	kubeconfig := os.Getenv("KUBECONFIG")
	require.Contains(t, kubeconfig, "sandboxrun-cluster.", "run this under scripts/with-apiserver, as 'make test' does")
	return []string{"KUBECONFIG=" + kubeconfig, "SANDBOXRUN_REGISTRY=" + os.Getenv("SANDBOXRUN_REGISTRY")}
}

func newTenant(t testing.TB) *tenant {
	u := &tenant{user: newUser(t), namespace: "test-" + disk.Nonce()[:10]}
	u.Engine, u.Runtime, u.cluster = kubernetes, "", u
	u.Env = append(u.Env, clusterEnv(t)...)
	var err error
	u.admin, err = clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	require.NoError(t, err)
	u.create(u.run("cluster", "manifest", "--namespace", u.namespace).exits(0).Stdout)
	u.eventually("the admission policy", func() bool {
		_, err := u.try("", "create", "job", "any", "--image=any", "--dry-run=server")
		return err != nil
	})
	u.token = u.kubectl("create", "token", "sandboxrun", "--duration=12h")
	u.useServer(u.admin.Host, u.admin.CAData)
	return u
}

func (u *tenant) useServer(address string, authority []byte) {
	encoded, _ := json.Marshal(authority)
	u.Env = append(u.Env, "KUBECONFIG="+u.write(filepath.Join(u.t.TempDir(), "kubeconfig"), fmt.Sprintf(`
current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: %s}}]
clusters: [{name: test, cluster: {server: %q, certificate-authority-data: %s}}]
users: [{name: test, user: {token: %q}}]`, u.namespace, address, encoded, u.token)))
}

// try runs kubectl as the administrator.
func (u *tenant) try(stdin string, args ...string) (string, error) {
	cmd := exec.Command("kubectl", append([]string{"--namespace", u.namespace}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("kubectl %q: %w: %s", args, err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}

func (u *tenant) kubectl(args ...string) string {
	u.t.Helper()
	output, err := u.try("", args...)
	require.NoError(u.t, err)
	return output
}

func (u *tenant) create(manifest string) {
	u.t.Helper()
	_, err := u.try(manifest, "create", "--validate=false", "--filename=-")
	require.NoError(u.t, err)
}

func (u *tenant) eventually(what string, holds func() bool) {
	u.t.Helper()
	for began := time.Now(); !holds(); time.Sleep(deadline / 1000) {
		require.Less(u.t, time.Since(began), deadline, "waiting for %s", what)
	}
}

// nextPod waits for a pod that is not being deleted.
func (u *tenant) nextPod() (found corev1.Pod) {
	u.t.Helper()
	u.eventually("a pod", func() bool {
		var list corev1.PodList
		require.NoError(u.t, json.Unmarshal([]byte(u.kubectl("get", "pods", "-o", "json")), &list))
		for _, found = range list.Items {
			if found.DeletionTimestamp == nil {
				return true
			}
		}
		return false
	})
	return found
}

func (u *tenant) awaitNothingLeft() {
	u.t.Helper()
	u.eventually("the end of every Job and pod", func() bool { return u.kubectl("get", "jobs,pods", "-o", "name") == "" })
}

// dropPolicy leaves the namespace open to any pod.
func (u *tenant) dropPolicy() {
	u.kubectl("delete", "validatingadmissionpolicybinding", "sandboxrun-"+u.namespace)
	u.eventually("the end of the admission policy", func() bool {
		_, err := u.try("", "create", "job", "any", "--image=any", "--dry-run=server")
		return err == nil
	})
}

func lastValue(env []string, name string) (value string) {
	for _, variable := range env {
		if rest, found := strings.CutPrefix(variable, name+"="); found {
			value = rest
		}
	}
	return value
}

func layersOf(t testing.TB, image string) []v1.Layer {
	digest, err := name.NewDigest(image)
	require.NoError(t, err)
	pulled, err := remote.Image(digest)
	require.NoError(t, err)
	layers, err := pulled.Layers()
	require.NoError(t, err)
	return layers
}

func contentOf(t testing.TB, l v1.Layer) string {
	archive, err := l.Uncompressed()
	require.NoError(t, err)
	defer archive.Close()
	data, err := io.ReadAll(archive)
	require.NoError(t, err)
	return string(data)
}

func authorityOf(server *httptest.Server) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

// front stands between the runner and the real API server.
type front struct {
	// weaken, if set, changes each Job on its way, and the runner is told that its pod is as it asked.
	weaken func(*corev1.PodSpec)
	// exec, if set, answers in the place of a kubelet.
	exec http.HandlerFunc

	// bytes counts both directions.
	bytes atomic.Int64

	mu    sync.Mutex
	calls map[string]int
	asked map[string]corev1.PodSpec
	open  []net.Conn
}

func (u *tenant) behind(f *front) *front {
	f.calls, f.asked = map[string]int{}, map[string]corev1.PodSpec{}
	target, err := url.Parse(u.admin.Host)
	require.NoError(u.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(&rest.Config{
		TLSClientConfig: rest.TLSClientConfig{CAData: u.admin.CAData, NextProtos: []string{"http/1.1"}}, DisableCompression: true,
	})
	require.NoError(u.t, err)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.ModifyResponse = f.lie
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		resource := filepath.Base(r.URL.Path)
		if strings.HasPrefix(resource, "sandboxrun-") {
			resource = "jobs"
		}
		f.mu.Lock()
		f.calls[r.Method+" "+resource]++
		f.mu.Unlock()
		r.Header.Del("Accept-Encoding")
		switch {
		case resource == "exec" && f.exec != nil:
			f.exec(w, r)
			return
		case r.Method == http.MethodPost && resource == "jobs" && f.weaken != nil:
			f.change(r)
		}
		proxy.ServeHTTP(w, r)
	}))
	server.Listener = countingListener{server.Listener, f}
	server.Config.ErrorLog = proxy.ErrorLog
	server.StartTLS()
	u.t.Cleanup(func() {
		f.cut()
		server.Close()
	})
	u.useServer(server.URL, authorityOf(server))
	return f
}

func (f *front) change(r *http.Request) {
	var job batchv1.Job
	_ = json.NewDecoder(r.Body).Decode(&job)
	f.mu.Lock()
	f.asked[job.Name] = *job.Spec.Template.Spec.DeepCopy()
	f.mu.Unlock()
	f.weaken(&job.Spec.Template.Spec)
	body, _ := json.Marshal(job)
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
}

func (f *front) lie(answer *http.Response) error {
	if f.weaken == nil || filepath.Base(answer.Request.URL.Path) != "pods" || answer.StatusCode != http.StatusOK {
		return nil
	}
	truth := answer.Body
	lies, out := io.Pipe()
	answer.Body, answer.ContentLength = lies, -1
	answer.Header.Del("Content-Length")
	go func() {
		defer truth.Close()
		for in := json.NewDecoder(truth); ; {
			// It is an event of a watch, or a list.
			var message map[string]json.RawMessage
			if err := in.Decode(&message); err != nil {
				out.CloseWithError(err)
				return
			}
			var one corev1.Pod
			var many []corev1.Pod
			if json.Unmarshal(message["object"], &one) == nil && one.Kind == "Pod" {
				message["object"], _ = json.Marshal(f.asAsked([]corev1.Pod{one})[0])
			} else if json.Unmarshal(message["items"], &many) == nil {
				message["items"], _ = json.Marshal(f.asAsked(many))
			}
			_ = json.NewEncoder(out).Encode(message)
		}
	}()
	return nil
}

func (f *front) asAsked(pods []corev1.Pod) []corev1.Pod {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range pods {
		pods[i].Spec = f.asked[pods[i].Labels[batchv1.JobNameLabel]]
	}
	return pods
}

// cut breaks every connection that is open.
func (f *front) cut() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, conn := range f.open {
		_ = conn.Close()
	}
	f.open = nil
}

type countingListener struct {
	net.Listener
	front *front
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.front.mu.Lock()
	defer l.front.mu.Unlock()
	l.front.open = append(l.front.open, conn)
	return countingConn{conn, &l.front.bytes}, nil
}

type countingConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c countingConn) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}
