package e2e

import (
	"archive/zip"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// serveTools offers this machine's Node, npm and go command as tools.test/tools.tar.
func (l *lab) serveTools() {
	dir := l.t.TempDir()
	l.host(copyNode(l.t), dir)
	root, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(l.t, err)
	l.host("cp", filepath.Join(strings.TrimSpace(string(root)), "bin", "go"), dir)
	l.Web.HandleFunc("tools.test/tools.tar", func(w http.ResponseWriter, _ *http.Request) {
		pack := exec.Command("tar", "-C", dir, "-c", ".")
		pack.Stdout = w
		assert.NoError(l.t, pack.Run())
	})
}

// servePackages offers an npm package, a Go module and a git repository.
func (l *lab) servePackages() {
	dir := l.t.TempDir()
	l.write(filepath.Join(dir, "package", "package.json"), `{"name": "greet", "version": "1.0.0"}`)
	l.write(filepath.Join(dir, "package", "index.js"), `module.exports = "hello"`)
	l.host("sh", "-ec", `cd "$1"; tar czf greet.tgz package; cd package; git init -q; git add .
		git -c user.name=A -c user.email=a@example.com commit -qm hello`, "sh", dir)
	l.Web.HandleFunc("/greet", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions":
			{"1.0.0": {"name": "greet", "version": "1.0.0", "dist": {"tarball": "https://%s/greet.tgz"}}}}`, r.Host)
	})
	l.Web.Handle("/greet.tgz", http.FileServer(http.Dir(dir)))

	git, err := exec.LookPath("git")
	require.NoError(l.t, err)
	l.Web.Handle("/package/", &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"},
	})

	l.Web.HandleFunc("/example.com/greet/@v/{file}", func(w http.ResponseWriter, r *http.Request) {
		switch filepath.Ext(r.URL.Path) {
		case ".info":
			_, _ = io.WriteString(w, `{"Version": "v1.0.0"}`)
		case ".mod":
			_, _ = io.WriteString(w, "module example.com/greet\n")
		default:
			module := zip.NewWriter(w)
			file, _ := module.Create("example.com/greet@v1.0.0/greeting")
			_, _ = io.WriteString(file, "hello\n")
			_ = module.Close()
		}
	})
}

// The set-up downloads the clients, and each then fetches a greeting: first
// with no proxy variable and then through the proxy inside.
func TestRealClientsReachAllowedHosts(t *testing.T) {
	t.Parallel()
	l := newLab(t, map[string]string{"tools.test": labPublic, "pkg.test": labPublic, "mirror.test": labPublic})
	l.serveTools()
	l.servePackages()
	i := l.sh(`set -e
		npm() { node ~/npm/bin/npm-cli.js --no-audit --no-fund --no-update-notifier --loglevel=error "$@" >&2; }
		clients() {
			cd "$(mktemp -d)"
			echo curl $(curl -fsS http://pkg.test/hello) $(curl -fsS --http2 https://pkg.test/hello)
			git clone -q https://pkg.test/package; echo git $(git -C package log --format=%s)
			python3 -c 'import urllib.request as r; print("python", r.urlopen("https://pkg.test/hello").read().decode(), end="")'
			node -e 'fetch("https://pkg.test/hello").then(r => r.text()).then(t => console.log("fetch", t.trim()))'
			GOROOT=~ GOPATH=$PWD GOPROXY=https://pkg.test GOSUMDB=off go mod download example.com/greet@v1.0.0
			echo go $(cat pkg/mod/example.com/greet@v1.0.0/greeting)
			npm install --cache cache --registry https://pkg.test greet; node -p '"npm " + require("greet")'
		}
		(unset {HTTP,HTTPS,ALL,NO}_PROXY {http,https,all,no}_proxy; clients)
		clients

		echo installed $(cd /workspace && node -p 'require("greet")')
		cd "$(mktemp -d)"
		npm install --offline --registry https://mirror.test greet; node -p '"cached " + require("greet")'
		node -e 'fetch("https://mirror.test/hello").catch(e => console.log("closed", e.cause.code))'`,
		l.policy(`
limits: {memory: 1GiB, pids: 256, timeout: 3m}
env: {pass: [HTTPS_PROXY], set: {PATH: "/home/sandbox:/usr/bin:/bin"}}
network: {allow: [pkg.test]}
setup:
  allow: [tools.test, mirror.test]
  run: |
    set -eo pipefail
    curl -fsS --noproxy '*' https://tools.test/tools.tar | tar -xC ~
    node ~/npm/bin/npm-cli.js install --no-audit --no-update-notifier --registry https://mirror.test greet
`)).exits(0)
	const greetings = "curl hello hello\ngit hello\npython hello\nfetch hello\ngo hello\nnpm hello\n"
	assert.Equal(t, greetings+greetings+"installed hello\ncached hello\nclosed ENOTFOUND\n", i.Stdout, i.Stderr)
	assert.Contains(t, i.Stderr, "--allow-host mirror.test")
	assert.Equal(t, []string{"mirror.test", "pkg.test", "tools.test"}, l.noted(&l.queries))

	received := map[string]int64{}
	for _, e := range i.events(record.KindConnection) {
		received[e.Host] += e.BytesReceived
	}
	assert.Greater(t, received["tools.test:443"], int64(20<<20))
}

func TestOnlyTheNamedHostIsReached(t *testing.T) {
	t.Parallel()
	l := newLab(t, map[string]string{
		"pkg.test": labPublic, "other.test": labPublic, "a.b.wild.test": labPublic, "wild.test": labPublic,
		"xn--bcher-kva.test": labPublic, "db.test": labPublic,
		"loop.test": "127.0.0.1", "link.test": labLinkLocal, "inside.test": labPrivate,
	})
	database := l.listen(labPublic + ":5432")
	go func() { // it speaks first, as many do
		if conn, err := database.Accept(); err == nil {
			_, _ = io.WriteString(conn, "ready\n")
			_ = conn.Close()
		}
	}()
	const curlCannotResolve, curlCannotConnect, curlTLSFailed = "000 6", "000 7", "000 35"
	attempts := [][2]string{
		{"https://PKG.Test./hello", "200 0"},
		{"https://a.b.wild.test/hello", "200 0"},
		{"https://xn--bcher-kva.test/hello", "200 0"},
		{"https://wild.test/denied", curlCannotResolve},
		{"https://the-secret.other.test/denied", curlCannotResolve},
		{"http://db.test/denied", curlCannotConnect},
		{"http://" + labPublic + "/denied", curlCannotConnect},
		{"-H 'Host: other.test' http://pkg.test/denied", "403 0"},
		{"--connect-to ::pkg.test: https://other.test/denied", curlTLSFailed},
		{"http://loop.test/denied", "403 0"},
		{"http://link.test/denied", "403 0"},
		{"http://inside.test/denied", "403 0"},
	}
	script, want := "head -1 </dev/tcp/db.test/5432\n", "ready\n"
	for n, attempt := range attempts {
		script += fmt.Sprintf("curl -so /dev/null -w '%d %%{http_code} %%{exitcode}\\n' %s\n", n, attempt[0])
		want += fmt.Sprintln(n, attempt[1])
	}
	var flags []string
	for _, host := range strings.Fields("Pkg.Test. *.wild.test bücher.test db.test:5432 loop.test link.test inside.test") {
		flags = append(flags, "--allow-host", host)
	}
	i := l.sh(script, flags...).exits(0)
	assert.Equal(t, want, i.Stdout)
	assert.NotContains(t, strings.Join(l.noted(&l.requests), " "), "denied")
	assert.Equal(t, "a.b.wild.test db.test inside.test link.test loop.test pkg.test xn--bcher-kva.test",
		strings.Join(l.noted(&l.queries), " "))

	var denied []string
	for _, e := range i.events(record.KindConnection) {
		if e.Decision == record.Deny {
			denied = append(denied, e.Host)
		}
	}
	assert.ElementsMatch(t, strings.Fields(
		"wild.test the-secret.other.test pkg.test:80 pkg.test:443 loop.test:80 link.test:80 inside.test:80"), denied)
	for _, hint := range []string{"--allow-host wild.test", "add 10.20.0.5/32 to network.private_ranges"} {
		assert.Contains(t, i.Stderr, hint)
		assert.Contains(t, strings.Join(i.result().Hints, "\n"), hint)
	}

	// The range opens what it names, and even the widest leaves the rest closed.
	i = l.sh(`for host in inside.test loop.test link.test `+labPublic+` `+labPrivate+`; do
			curl -so /dev/null -w '%{http_code} ' http://$host/hello
		done`, l.policy(`
limits: {memory: 1GiB, pids: 256, timeout: 2m}
network: {allow: [inside.test, loop.test, link.test, `+labPublic+`], private_ranges: [0.0.0.0/0]}`)).exits(0)
	assert.Equal(t, "200 403 403 200 403 ", i.Stdout)
}

// Only the proxy knows any name but its own, and only the company's authority
// vouches for one. The login is an OAuth token.
func TestBehindACompanysProxy(t *testing.T) {
	t.Parallel()
	l := newLab(t, map[string]string{"proxy.test": labPrivate, "api.test": "", "pkg.test": ""})
	const password, token = "the-proxy-password", "sk-ant-oat01-made-up-for-this-test"
	asked := l.serveProxy(labPrivate+":3128", "me", password)
	warmAgent(t, "")
	m := scripted.New(
		scripted.Bash("curl -fsS https://pkg.test/hello http://pkg.test/hello; curl -sS https://other.test/; env"),
		scripted.Use("WebFetch", scripted.Input{"url": "https://pkg.test/page", "prompt": "Quote it."}),
	)
	l.Web.Handle("api.test/", m)
	l.Web.HandleFunc("pkg.test/page", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "the page's text") })
	login := l.write(filepath.Join(l.Home, ".claude", ".credentials.json"),
		`{"claudeAiOauth": {"refreshToken": "made-up-refresh-token"}}`)
	before, err := os.Stat(login)
	require.NoError(t, err)
	proxy := "http://me:" + password + "@proxy.test:3128"
	l.Env = append(l.Env, "HTTPS_PROXY="+proxy, "http_proxy="+proxy,
		"ANTHROPIC_BASE_URL=https://api.test", "CLAUDE_CODE_OAUTH_TOKEN="+token)

	i := l.run("run", "--allow-host", "pkg.test", "--env", "HTTPS_PROXY", "Fetch it.").ends(record.Success)
	assert.True(t, strings.HasPrefix(m.Last().Results[0].Text, "hello\nhello\n"), m.Last().Results[0].Text)
	assert.True(t, m.Saw("the page's text"), m.Last().Results[1].Text)
	assert.Equal(t, []string{"CONNECT api.test:443", "CONNECT pkg.test:443", "GET pkg.test"}, asked())
	assert.Contains(t, i.Stderr, "--allow-host other.test")
	for _, r := range m.Requests() {
		assert.Equal(t, "Bearer "+token, r.Header.Get("Authorization"))
		assert.Contains(t, r.Header.Get("Anthropic-Beta"), "oauth-")
	}
	for _, secret := range []string{password, token, "made-up-refresh-token"} {
		assert.False(t, m.Saw(secret), secret)
		assert.NotContains(t, i.everything(), secret)
	}
	after, err := os.Stat(login)
	require.NoError(t, err)
	assert.True(t, os.SameFile(before, after) && before.ModTime().Equal(after.ModTime()), "the host's login was touched")
}
