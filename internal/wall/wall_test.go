package wall_test

import (
	"context"
	"errors"
	"io"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/walltest"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

func request(dir string) wall.Request {
	return wall.Request{
		Workdir:    func() (wall.Workdir, error) { return wall.Workdir{Root: dir}, nil },
		Env:        func([]string) ([]string, error) { return []string{"HOME=" + evidence.Home, "PATH=/bin"}, nil },
		NameServer: func([]byte) []byte { return nil },
		Progress:   func(string) {},
	}
}

func prove(t *testing.T, engine *walltest.Engine, r wall.Request) (*wall.Proved, error) {
	unproved, err := wall.Start(t.Context(), walltest.ForWall{Engine: engine}, r)
	require.NoError(t, err)
	proved, err := unproved.Prove(t.Context())
	require.NoError(t, unproved.Close())
	if err == nil {
		t.Cleanup(func() { _ = proved.Close() })
	}
	return proved, err
}

func failures(t *testing.T, err error) (ids []string) {
	refused, ok := errors.AsType[*wall.RefusedError](err)
	require.True(t, ok, "%v", err)
	for _, probe := range refused.Report.Failures() {
		ids = append(ids, probe.ID)
	}
	return ids
}

func addInterface(seen *evidence.Observation) { seen.Files["/proc/net/dev"] += "eth0: 0\n" }

var command = wall.Command{Args: []string{"work"}}

func TestAnUnprovedCanOnlyBeProbedOrClosed(t *testing.T) {
	var methods []string
	for method := range reflect.TypeFor[*wall.Unproved]().Methods() {
		methods = append(methods, method.Name)
	}
	assert.Equal(t, []string{"Close", "Prove"}, methods)

	engine := &walltest.Engine{}
	dir := walltest.Workdir(t)
	unproved, err := wall.Start(t.Context(), walltest.ForWall{Engine: engine}, request(dir))
	require.NoError(t, err)
	require.Equal(t, 1, engine.Live())
	require.NoError(t, unproved.Close())
	assert.Zero(t, engine.Live())
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestAProvedRunsProcesses(t *testing.T) {
	engine := &walltest.Engine{Exec: func(p walltest.Process) int {
		input, _ := io.ReadAll(p.Stdio)
		_, _ = io.WriteString(p.Stdio, string(input)+strings.Join(p.Env, " "))
		return 7
	}}
	proved, err := prove(t, engine, request(walltest.Workdir(t)))
	require.NoError(t, err)
	assert.Equal(t, verify.Pass, proved.Report().Verdict)
	var output strings.Builder
	code, err := proved.Run(t.Context(), wall.Command{
		Args: []string{"work"}, Env: []string{"PATH=/own"}, Stdin: strings.NewReader("in "), Stdout: &output,
	})
	require.NoError(t, err)
	assert.Equal(t, 7, code)
	assert.Equal(t, "in HOME=/home/sandbox PATH=/own", output.String())

	require.NoError(t, proved.Close())
	_, err = proved.Start(t.Context(), command)
	require.ErrorContains(t, err, "closed")
}

func TestNoProofNoSandbox(t *testing.T) {
	for probe, weaken := range map[string]func(*evidence.Observation){
		"network.interfaces": addInterface,
		"identity.user":      func(seen *evidence.Observation) { delete(seen.Tried, "become root") },
		"filesystem.root":    func(seen *evidence.Observation) { *seen = evidence.Observation{} },
		"kernel.engine":      func(seen *evidence.Observation) { seen.Files["x"] = strings.Repeat("x", evidence.MaxObservation) },
	} {
		engine := &walltest.Engine{Weaken: weaken}
		proved, err := prove(t, engine, request(walltest.Workdir(t)))
		assert.Nil(t, proved, probe)
		assert.Contains(t, failures(t, err), probe)
		assert.Zero(t, engine.Live(), probe)
		assert.Empty(t, engine.Started(), probe)
	}
}

func TestAFailedSecondProofStopsTheSandbox(t *testing.T) {
	var weak atomic.Bool
	engine := &walltest.Engine{Weaken: func(seen *evidence.Observation) {
		if weak.Load() {
			addInterface(seen)
		}
	}}
	proved, err := prove(t, engine, request(walltest.Workdir(t)))
	require.NoError(t, err)
	require.NoError(t, proved.ProveAgain(t.Context()))
	weak.Store(true)
	assert.Equal(t, []string{"network.interfaces"}, failures(t, proved.ProveAgain(t.Context())))
	_, err = proved.Start(t.Context(), command)
	require.Error(t, err)
	assert.Empty(t, engine.Started())
	assert.Zero(t, engine.Live())
}

func TestAMistakeInTheRequestIsNoRefusal(t *testing.T) {
	r := request(walltest.Workdir(t))
	r.Limits.CPUs = 64
	_, err := wall.Start(t.Context(), walltest.ForWall{Engine: &walltest.Engine{}}, r)
	require.IsType(t, &policy.Error{}, err)

	r.Workdir = func() (wall.Workdir, error) { return wall.Workdir{}, errors.New("unsafe") }
	_, err = wall.Start(t.Context(), walltest.ForWall{Engine: &walltest.Engine{}}, r)
	assert.Equal(t, []string{"filesystem.workdir"}, failures(t, err))
}

func TestTheTimeLimitEndsARun(t *testing.T) {
	r := request(walltest.Workdir(t))
	r.Limits.Timeout = 50 * time.Millisecond
	proved, err := prove(t, &walltest.Engine{}, r)
	require.NoError(t, err)
	<-proved.Context().Done()
	require.ErrorIs(t, context.Cause(proved.Context()), wall.ErrTimeout)
	_, err = proved.Run(t.Context(), command)
	require.ErrorIs(t, err, wall.ErrTimeout)
}

func TestCloseSaysIfTheSandboxMayLive(t *testing.T) {
	proved, err := prove(t, &walltest.Engine{Stuck: errors.New("the daemon is deaf")}, request(walltest.Workdir(t)))
	require.NoError(t, err)
	require.ErrorIs(t, proved.Close(), wall.ErrMayLive)
}
