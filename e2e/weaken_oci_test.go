package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/verify"
)

// wrapper is a runtime that lets the test edit the bundle before the real one
// runs it, with the flags that the test answers with after its own.
const wrapper = `#!/bin/bash
runtime=%[1]s args=()
for arg; do
	if [ "$arg" = run ]; then
		echo "$PWD" >%[2]s/request
		read -r runtime flags <%[2]s/answer
		[ "${runtime##*/}" = runsc ] || args=(--root "$PWD/state")
		args+=($flags)
	fi
	args+=("$arg")
done
exec "$runtime" "${args[@]}"
`

// bundleRow is a row of the oci engine's matrix.
type bundleRow struct {
	name, trips string
	edit        func(*bundle)
}

// bundle is what a row changes.
type bundle struct {
	*specs.Spec
	user *user
	// runtime gets flags before "run".
	runtime, flags string
}

// tryEdited is tryWeakened on a runtime whose bundle is edited.
func (u *user) tryEdited(runtime string, edit func(*bundle)) *invocation {
	dir, err := os.MkdirTemp("", "wrapper") // No name in a script needs quoting.
	require.NoError(u.t, err)
	defer os.RemoveAll(dir)
	fifo := func(name string) *os.File {
		require.NoError(u.t, syscall.Mkfifo(filepath.Join(dir, name), 0o600))
		f, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR, 0)
		require.NoError(u.t, err)
		return f
	}
	request, answer := fifo("request"), fifo("answer")
	defer answer.Close()
	u.Engine, u.Runtime = "oci", filepath.Join(dir, "runtime")
	// Not written by this process, where a fork could hold it open while it is run.
	u.host("install", u.write(dir+"/script", fmt.Sprintf(wrapper, runtime, dir)), u.Runtime)

	ended := make(chan *invocation, 1)
	go func() {
		defer close(ended)
		defer request.Close()
		ended <- u.tryWeakened()
	}()
	if line, err := bufio.NewReader(request).ReadString('\n'); err == nil {
		b, config := &bundle{user: u, runtime: runtime}, strings.TrimSpace(line)+"/config.json"
		require.NoError(u.t, json.Unmarshal([]byte(u.read(config)), &b.Spec))
		edit(b)
		edited, err := json.Marshal(b.Spec)
		require.NoError(u.t, err)
		u.write(config, string(edited))
		fmt.Fprintln(answer, b.runtime, b.flags)
	}
	i := <-ended
	require.NotNil(u.t, i)
	return i
}

func runBundleMatrix(t *testing.T, runtime string, rows []bundleRow) {
	for _, row := range rows {
		t.Run(row.name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			i := u.tryEdited(runtime, row.edit)
			u.requireRefused(i, row.trips)
			if row.trips != "kernel.engine" {
				require.Greater(t, len(i.verification().Probes), 1, "the weakened container must start: %s", i.Stderr)
			}
			left, _ := filepath.Glob(u.Home + "/.local/state/sandboxrun/oci/*")
			assert.Empty(t, left)
		})
	}
}

// requireRowsFor is a matrix's control: the wrapper itself refuses nothing, and
// each probe that wanted accepts is tripped by a row.
func requireRowsFor(t *testing.T, runtime string, rows []bundleRow, wanted func(id string) bool) {
	i := newUser(t).tryEdited(runtime, func(*bundle) {}).exits(0)
	require.Equal(t, "RAN\n", i.Stdout)
	var tripped []string
	for _, row := range rows {
		tripped = append(tripped, strings.Fields(row.trips)...)
	}
	for _, id := range probeKinds(withStatus(i.verification(), verify.Pass)) {
		if wanted(id) {
			assert.Contains(t, tripped, id, "no weakening trips this probe")
		}
	}
}

func TestWeakenedBundleIsRefused(t *testing.T) {
	t.Parallel()
	runtime := runtimePath(t)
	requireRowsFor(t, runtime, bundleRows(), func(id string) bool {
		return id != "rules.spelling" // No bundle can weaken it: spelling_test.go does, on each engine.
	})
	runBundleMatrix(t, runtime, bundleRows())
}

func (b *bundle) limits() *specs.LinuxResources { return b.Linux.Resources }

func (b *bundle) mount(target string) *specs.Mount {
	return &b.Mounts[slices.IndexFunc(b.Mounts, func(m specs.Mount) bool { return m.Destination == target })]
}

func (b *bundle) unmount(target string) {
	b.Mounts = slices.DeleteFunc(b.Mounts, func(m specs.Mount) bool { return m.Destination == target })
}

// bind needs a target that exists: the runtime would add one to the shared root.
func (b *bundle) bind(source, target string, options ...string) {
	options = append(options, "bind", "private")
	b.Mounts = append(b.Mounts, specs.Mount{Type: "bind", Source: source, Destination: target, Options: options})
}

// directory makes one on the host that anyone may write, with these files.
func (b *bundle) directory(files ...string) string {
	w := &weakener{user: b.user}
	directory(files...)(w)
	return w.prepared
}

func (b *bundle) share(kind specs.LinuxNamespaceType) {
	b.Linux.Namespaces = slices.DeleteFunc(b.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == kind })
}

// joinNeighbour joins a network namespace whose interface and route lead nowhere.
func (b *bundle) joinNeighbour() {
	cmd := exec.Command("unshare", "--net", "sh", "-ec", `ip link add near type veth peer name far
		ip address add 192.0.2.1/24 dev near; for link in lo near far; do ip link set $link up; done; echo; read -r _`)
	hold, err := cmd.StdinPipe()
	require.NoError(b.user.t, err)
	ready, err := cmd.StdoutPipe()
	require.NoError(b.user.t, err)
	require.NoError(b.user.t, cmd.Start())
	b.user.t.Cleanup(func() { _, _ = hold.Close(), cmd.Wait() })
	_, err = ready.Read(make([]byte, 1))
	require.NoError(b.user.t, err)
	b.share(specs.NetworkNamespace)
	path := fmt.Sprintf("/proc/%d/ns/net", cmd.Process.Pid)
	b.Linux.Namespaces = append(b.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: path})
}

// wrap starts the guest from a shell script, which gets it as "$@".
func (b *bundle) wrap(script string) {
	b.Process.Args = append([]string{"sh", "-c", script, "sh"}, b.Process.Args...)
}

func (b *bundle) setenv(variable string) { b.Process.Env = append(b.Process.Env, variable) }

func (b *bundle) grant(capability string) {
	set := []string{capability}
	b.Process.Capabilities = &specs.LinuxCapabilities{Bounding: set, Effective: set, Permitted: set, Inheritable: set, Ambient: set}
}

// maskLikeCrun masks target with a bind, as crun does from 1.24 on. It makes the
// directories of made, and binds the first.
func (b *bundle) maskLikeCrun(target, made, access string) {
	parent := b.directory()
	require.NoError(b.user.t, os.MkdirAll(filepath.Join(parent, made), 0o755))
	first, _, _ := strings.Cut(made, "/")
	b.Linux.MaskedPaths = slices.DeleteFunc(b.Linux.MaskedPaths, func(p string) bool { return p == target })
	b.bind(filepath.Join(parent, first), target, access)
}

func TestCrunsEmptyDirectoryIsAMask(t *testing.T) {
	t.Parallel()
	i := newUser(t).tryEdited(runtimePath(t), func(b *bundle) {
		b.maskLikeCrun("/sys/firmware", ".empty-directory", "ro")
		b.maskLikeCrun("/sys/kernel", ".empty-directory", "ro")
	})
	assert.Equal(t, "RAN\n", i.exits(0).Stdout)
}
