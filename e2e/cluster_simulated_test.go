package e2e

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/sandboxrun/sandboxrun/internal/cluster/pod"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/walltest"
	"github.com/sandboxrun/sandboxrun/policy"
)

// simulatedNode plays the kubelet and the guest for each pod of a real API server. It runs no program.
type simulatedNode struct {
	*tenant
	client *http.Client
	front  *front
	// exec plays each process that is started in a sandbox. One that ends with 137 takes the sandbox with it.
	exec func(walltest.Process) int

	// late is how many sandboxes will have given up before their runner comes.
	late atomic.Int32

	mu   sync.Mutex
	pods map[string]*simulatedPod
	// images has the files of the last layers of each.
	images map[string]string
}

type simulatedPod struct {
	corev1.Pod
	volume string
}

// simulateNode also returns the flag that keeps the scheduler away from its pods.
func (u *tenant) simulateNode(exec func(walltest.Process) int) (*simulatedNode, string) {
	n := &simulatedNode{tenant: u, exec: exec, pods: map[string]*simulatedPod{}, images: map[string]string{}}
	var err error
	n.client, err = rest.HTTPClientFor(u.admin)
	require.NoError(u.t, err)
	go func() {
		for u.t.Context().Err() == nil { // The server ends a watch that falls behind.
			n.watch()
		}
	}()
	n.front = u.behind(&front{exec: n.serve})
	return n, "--pod-template=" + u.write(u.Home+"/pod.yaml", "spec: {schedulerName: simulated}")
}

func (n *simulatedNode) watch() {
	events := n.call(http.MethodGet, "?watch=true", "")
	defer events.Close()
	for in := json.NewDecoder(events); ; {
		var event struct {
			Type   string
			Object corev1.Pod
		}
		if in.Decode(&event) != nil {
			return
		}
		n.mu.Lock()
		if event.Type == "ADDED" && n.pods[event.Object.Name] == nil {
			n.pods[event.Object.Name] = &simulatedPod{event.Object, n.t.TempDir()}
			go n.report(event.Object.Name, `"initContainerStatuses": [{"name": "fill", "state": {"running": {}}}]`)
		}
		n.mu.Unlock()
	}
}

func (n *simulatedNode) call(method, path, patch string) io.ReadCloser {
	address := n.admin.Host + "/api/v1/namespaces/" + n.namespace + "/pods" + path
	request, _ := http.NewRequestWithContext(n.t.Context(), method, address, strings.NewReader(patch))
	request.Header.Set("Content-Type", "application/merge-patch+json")
	response, err := n.client.Do(request)
	if err != nil {
		assert.Error(n.t, n.t.Context().Err(), err)
		return http.NoBody
	}
	assert.Equal(n.t, http.StatusOK, response.StatusCode, patch)
	return response.Body
}

func (n *simulatedNode) report(name, status string) {
	_ = n.call(http.MethodPatch, "/"+name+"/status", `{"status": {`+status+`}}`).Close()
}

func (n *simulatedNode) serve(w http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	p := n.pods[path.Base(path.Dir(r.URL.Path))]
	n.mu.Unlock()
	conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{"v5.channel.k8s.io": {
		Binary: true, Channels: []wsstream.ChannelType{wsstream.ReadChannel, wsstream.WriteChannel},
	}})
	_, channels, err := conn.Open(w, r)
	if !assert.NoError(n.t, err) {
		return
	}
	defer conn.Close()
	const states = `"containerStatuses": [{"name": "keeper", "state": {"running": {}}}, {"name": "sandbox", "state": {%s}}]`
	in, out := bufio.NewReader(channels[0]), channels[1]
	subcommand := r.URL.Query()["command"][2]
	if subcommand == pod.Subcommands[pod.Sandbox] && n.late.Add(-1) >= 0 {
		return
	}
	fmt.Fprintln(out)
	switch subcommand {
	case pod.Subcommands[pod.Fill]:
		assert.NoError(n.t, n.fill(p, in))
		fmt.Fprintln(out)
		n.report(p.Name, fmt.Sprintf(states, `"running": {}`))
	case pod.Subcommands[pod.Sandbox]:
		var code atomic.Int32
		n.playGuest(p, in, out, func(process walltest.Process) int {
			ended := n.exec(process)
			if ended == 137 {
				code.Store(137)
				_ = conn.Close()
			}
			return ended
		})
		n.report(p.Name, fmt.Sprintf(states, fmt.Sprintf(`"terminated": {"exitCode": %d}`, code.Load())))
	case pod.Subcommands[pod.Keeper]:
		assert.NoError(n.t, p.keep(in, out))
	}
	_, _ = io.Copy(io.Discard, in)
}

// top returns a directory with the layers of an image from the one that has the settings on.
func (n *simulatedNode) top(p *simulatedPod) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	image := p.Spec.InitContainers[1].Image
	if n.images[image] == "" {
		dir := n.t.TempDir()
		n.images[image] = dir
		assert.NoError(n.t, os.MkdirAll(dir+evidence.Held, 0o755))
		for _, l := range layersOf(n.t, image)[len(layersOf(n.t, p.Spec.Containers[0].Image))-1:] {
			assert.NoError(n.t, tarball.Each(strings.NewReader(contentOf(n.t, l)), func(header *tar.Header, content io.Reader) error {
				if data, _ := io.ReadAll(content); header.Typeflag == tar.TypeReg {
					n.write(filepath.Join(dir, header.Name), string(data))
				}
				return nil
			}))
		}
	}
	return n.images[image]
}

func (n *simulatedNode) fill(p *simulatedPod, in *bufio.Reader) error {
	held, heldErr := os.OpenRoot(n.top(p) + evidence.Held)
	volume, err := os.OpenRoot(p.volume)
	if err = cmp.Or(err, heldErr); err != nil {
		return err
	}
	defer held.Close()
	defer volume.Close()
	return tarball.Unpack(tarball.Stream(func(w io.Writer) error { return tarball.Fatten(w, in, held) }), volume, tarball.Options{})
}

func (p *simulatedPod) keep(in *bufio.Reader, out io.Writer) error {
	began := time.Now()
	fmt.Fprintln(out)
	if n, _ := in.Discard(1); n == 0 { // The runner has left.
		return nil
	}
	fmt.Fprintln(out, 0)
	for _, dir := range p.Spec.Containers[1].Command[4:] {
		root, err := os.OpenRoot(filepath.Join(p.volume, dir))
		if err != nil {
			return err
		}
		archive := tarball.Stream(func(w io.Writer) error { return tarball.Pack(w, root, nil) })
		err = tarball.Thin(out, archive, func(header *tar.Header) string {
			if header.ModTime.Before(began) {
				return header.Name
			}
			return ""
		})
		if err = cmp.Or(err, root.Close()); err != nil {
			return err
		}
	}
	return nil
}

// playGuest reports a sandbox that is just as its pod's spec says.
func (n *simulatedNode) playGuest(p *simulatedPod, in io.Reader, out io.Writer, exec func(walltest.Process) int) {
	box, who := p.Spec.Containers[0], p.Spec.SecurityContext
	pids, _ := strconv.ParseInt(box.Command[3], 10, 64)
	timeout, _ := time.ParseDuration(box.Command[len(box.Command)-1])
	spec := &wall.Spec{UID: int(*who.RunAsUser), GID: int(*who.RunAsGroup), Layers: []layer.Layer{nil}, Limits: evidence.Limits{
		Memory: box.Resources.Limits.Memory().Value(), CPUs: box.Resources.Limits.Cpu().AsApproximateFloat64(), Pids: pids,
		Tmp: p.Spec.Volumes[1].EmptyDir.SizeLimit.Value(), Shm: p.Spec.Volumes[2].EmptyDir.SizeLimit.Value(), Timeout: timeout,
	}}
	settings, _ := filepath.Glob(n.top(p) + evidence.SettingsDir + "/*")
	for _, file := range settings {
		spec.Layers[0] = append(spec.Layers[0], layer.Entry{Path: strings.TrimPrefix(file, n.top(p)), Data: []byte(n.read(file))})
	}
	for _, m := range box.VolumeMounts[2:] {
		if !strings.HasPrefix(m.MountPath, "/etc/") && m.MountPath != evidence.Home {
			source := filepath.Join(p.volume, m.SubPath)
			spec.Binds = append(spec.Binds, wall.Bind{Source: source, Target: m.MountPath, Writable: !m.ReadOnly})
		}
	}
	engine := walltest.ForWall{Engine: &walltest.Engine{Exec: exec, Weaken: func(seen *evidence.Observation) {
		const mounts = "/proc/self/mountinfo"
		seen.Files[mounts] = strings.Replace(seen.Files[mounts], " /home ", " /empty-dir/files/home ", 1)
		seen.Files["/proc/self/limits"] += fmt.Sprintln("Max processes", pids, pids)
		seen.Tried["fork"], seen.Tried["fork past a lowered limit"] = evidence.Succeeded, "EAGAIN"
		seen.Tried["open the termination log"] = "EACCES"
		nonces, _ := filepath.Glob(spec.Binds[0].Source + "/" + evidence.NoncePrefix + "*")
		_ = os.Remove(nonces[0]) // as the probe does
	}}}
	guest, _ := engine.Start(context.Background(), spec)
	defer guest.Close()
	go func() { _, _ = io.Copy(out, guest) }()
	_, _ = io.Copy(guest, in)
}

// playCLI loads the hooks, asks the model once with a request of this size, waits, and edits a file.
func (u *tenant) playCLI(size int, wait func(gone <-chan struct{})) func(walltest.Process) int {
	return func(p walltest.Process) int {
		post := func(address, body string) {
			request, _ := http.NewRequestWithContext(u.t.Context(), http.MethodPost, address, strings.NewReader(body))
			request.Header.Set("Content-Type", "application/json")
			status, err := p.Ask(request)
			assert.True(u.t, err == nil && status == http.StatusOK, "%s: %d %v", address, status, err)
		}
		if p.Args[1] == "follow" {
			_, _ = io.Copy(io.Discard, p.Stdio)
		}
		if path.Base(p.Args[0]) != "claude" {
			return 0
		}
		post("http://127.0.0.1:61001", fmt.Sprintf(`{"hook_event_name": %q}`, policy.SessionStart))
		post(lastValue(p.Env, "ANTHROPIC_BASE_URL")+"/v1/messages", fmt.Sprintf(`{"model": "claude-sonnet-4-5", "max_tokens": 100,
			"stream": true, "system": %q, "messages": [{"role": "user", "content": "Go."}]}`, strings.Repeat("word ", size/5)))
		wait(p.Gone)
		_ = os.WriteFile(filepath.Join(p.Workdir, "src/0.py"), []byte("print('goodbye')\n"), 0o644)
		fmt.Fprintln(p.Stdio, `{"type": "result", "subtype": "success", "num_turns": 1}`)
		return 0
	}
}
