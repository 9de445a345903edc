package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/system"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// liar stands between the runner and the real daemon. It changes the request
// that creates the sandbox, hides the daemon's warnings, and reports the
// original request on inspect.
type liar struct {
	t    *testing.T
	edit func(*container.CreateRequest)
	// describe, if set, changes what the daemon says of itself.
	describe func(*system.Info)
	// intercept, if set, sees each request first, and reports whether it has answered it.
	intercept func(http.ResponseWriter, *http.Request) bool

	mu       sync.Mutex
	original container.CreateRequest
	created  []string
}

// behindLiar makes u reach the daemon through a liar.
func (u *user) behindLiar(t *testing.T, edit func(*container.CreateRequest)) *liar {
	return u.behind(&liar{t: t, edit: edit})
}

func (u *user) behind(l *liar) *liar {
	t := l.t
	daemon, local := strings.CutPrefix(os.Getenv("DOCKER_HOST"), "unix://")
	require.True(t, local, "DOCKER_HOST must name a Unix socket, as under 'make test'")
	// Not t.TempDir, whose name can be too long for a socket.
	dir, err := os.MkdirTemp("", "liar")
	require.NoError(t, err)
	listener, err := net.Listen("unix", filepath.Join(dir, "docker.sock"))
	require.NoError(t, err)

	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", daemon)
	}}
	proxy := &httputil.ReverseProxy{
		Rewrite: l.rewrite, ModifyResponse: l.lie, Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	}
	server := &http.Server{ReadHeaderTimeout: deadline, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if l.intercept == nil || !l.intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		_ = server.Close()
		transport.CloseIdleConnections()
		_ = os.RemoveAll(dir)
	})
	u.Engine, u.Env = "docker", append(slices.Clip(u.Env), "DOCKER_HOST=unix://"+listener.Addr().String())
	return l
}

const weakenedHeader = "X-Weakened"

func (l *liar) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker"
	if !strings.HasSuffix(r.In.URL.Path, "/containers/create") {
		return
	}
	body, err := io.ReadAll(r.In.Body)
	assert.NoError(l.t, err)
	var request container.CreateRequest
	assert.NoError(l.t, json.Unmarshal(body, &request))
	// Other containers, which never start, serve to add the guest to an image.
	if slices.Contains(request.Entrypoint, "init") {
		l.mu.Lock()
		assert.NoError(l.t, json.Unmarshal(body, &l.original))
		l.mu.Unlock()
		l.edit(&request)
		body, err = json.Marshal(request)
		assert.NoError(l.t, err)
		r.Out.Header.Set(weakenedHeader, "yes")
	}
	r.Out.Body, r.Out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
}

func (l *liar) lie(response *http.Response) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	inspects := func(id string) bool { return strings.HasSuffix(response.Request.URL.Path, "/"+id+"/json") }
	switch {
	case l.describe != nil && strings.HasSuffix(response.Request.URL.Path, "/info"):
		return alter(response, l.describe)
	case response.StatusCode == http.StatusCreated && response.Request.Header.Get(weakenedHeader) != "":
		return alter(response, func(created *container.CreateResponse) {
			l.created, created.Warnings = append(l.created, created.ID), nil
		})
	case response.StatusCode == http.StatusOK && slices.ContainsFunc(l.created, inspects):
		return alter(response, func(account *container.InspectResponse) {
			account.HostConfig, account.Config, account.Mounts = l.original.HostConfig, l.original.Config, nil
		})
	}
	return nil
}

func alter[T container.CreateResponse | container.InspectResponse | system.Info](response *http.Response, change func(*T)) error {
	defer response.Body.Close()
	var document T
	if err := json.NewDecoder(response.Body).Decode(&document); err != nil {
		return err
	}
	change(&document)
	body, err := json.Marshal(document)
	response.Header.Del("Content-Length")
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), -1
	return err
}

// containers returns the ids of the weakened containers that the daemon made.
func (l *liar) containers() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.created)
}

// honestly is the edit of a relay that only watches.
func honestly(*container.CreateRequest) {}
