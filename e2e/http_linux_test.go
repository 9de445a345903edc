package e2e

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

const (
	labToken   = "made-up-token/4f9a+71c2"
	httpLimits = "limits: {memory: 1GiB, pids: 256, timeout: 2m}\n"
)

// newPrivateLab makes a lab in which the private names serve what pkg.test does, to those who
// have the token. With proxied, only a company's proxy knows any name.
func newPrivateLab(t *testing.T, proxied bool, private ...string) *lab {
	address := labPublic
	if proxied {
		address = ""
	}
	names := map[string]string{"proxy.test": labPrivate, "pkg.test": address}
	for _, name := range private {
		names[name] = address
	}
	l := newLab(t, names)
	if proxied {
		l.serveProxy(labPrivate+":3128", "me", "the-proxy-password")
		l.Env = append(l.Env, "ALL_PROXY=http://me:the-proxy-password@proxy.test:3128")
	}
	l.Env = append(l.Env, "TOKEN="+labToken)
	l.servePackages()
	l.Web.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) })
	for _, name := range private {
		l.Web.HandleFunc(name+"/", func(w http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password != labToken && !strings.HasSuffix(r.Header.Get("Authorization"), " "+labToken) {
				w.Header().Set("Www-Authenticate", `Basic realm="private"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			if r.URL.Query().Get("service") == "git-receive-pack" { // The token may push, as far as the host is concerned.
				w.Header().Set("Content-Type", "application/x-git-receive-pack-advertisement")
				_, _ = io.WriteString(w, "001f# service=git-receive-pack\n00000000")
				return
			}
			public := r.Clone(r.Context())
			public.Host = "pkg.test"
			public.Header.Set("Asked-Of", name)
			l.Web.ServeHTTP(w, public)
		})
	}
	l.Web.HandleFunc("/@acme%2fui", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"name": "@acme/ui", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "@acme/ui",
			"version": "1.0.0", "dist": {"tarball": "https://%s/@acme/ui/-/ui-1.0.0.tgz"}}}}`, r.Header.Get("Asked-Of"))
	})
	l.Web.HandleFunc("/@acme/ui/-/ui-1.0.0.tgz", func(w http.ResponseWriter, _ *http.Request) {
		packed := gzip.NewWriter(w)
		archive := tar.NewWriter(packed)
		assert.NoError(t, errors.Join(archive.AddFS(fstest.MapFS{
			"package/package.json": {Data: []byte(`{"name": "@acme/ui", "version": "1.0.0"}`), Mode: 0o644},
			"package/index.js":     {Data: []byte(`module.exports = "hello"`), Mode: 0o644},
		}), archive.Close(), packed.Close()))
	})
	return l
}

// requests lists the audit's requests as "decision method host/path status".
func (i *invocation) requests() (lines []string) {
	for _, e := range i.events(record.KindHTTP) {
		lines = append(lines, fmt.Sprintf("%s %s %s%s %d", e.Decision, e.Method, e.Host, e.Path, e.Status))
	}
	return lines
}

func TestATokenIsUsedAndNeverSeen(t *testing.T) {
	t.Parallel()
	for n, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			l := newPrivateLab(t, n%2 == 1, "private.test")
			l.Engine = engine
			l.Env = append(l.Env, "JOB=17")
			policy := l.policy(httpLimits + `
network:
  allow: ["*.test"]
  http:
    - {host: private.test, secret: TOKEN, paths: [/echo, /package/info/refs]}
    - {host: private.test, secret: TOKEN, methods: [POST], paths: [/package/git-upload-pack]}
setup:
  http: [{host: private.test, secret: TOKEN, paths: [/hello]}]
  env: {pass: [JOB], set: {STEP: install}}
  run: 'echo $JOB $STEP $(curl -fsS -u me:$TOKEN https://private.test/hello) >~/setup'
`)
			i := l.sh(`cat ~/setup; echo "[$JOB$STEP] $TOKEN"
				get() { curl -sS -H "Authorization: Bearer $TOKEN" "$@"; echo; }
				get https://private.test/echo; get https://pkg.test/echo; get http://private.test/echo; get https://private.test/hello
				git clone -q https://me:$TOKEN@private.test/package ~/clone; git -C ~/clone log --format=%s`, policy).exits(0)
			const placeholder = "sandboxrun-TOKEN-placeholder"
			assert.Equal(t, "17 install hello\n[] "+placeholder+"\nBearer "+strings.Repeat("*", len(labToken))+
				"\nBearer "+placeholder+"\n\nsandboxrun: no rule for private.test allows GET /hello: to allow it, add "+
				`{host: "private.test", methods: [GET], paths: ["/hello"]} to network.http`+"\n\nhello\n", i.Stdout, i.Stderr)
			assert.Subset(t, i.requests(), []string{
				"allow GET private.test:443/hello 200", "deny GET private.test:443/hello 403", "allow GET private.test:80/echo 401",
				"allow POST private.test:443/package/git-upload-pack 200",
			})
			assert.Contains(t, i.Stderr, `paths: ["/hello"]} to network.http`)
			assert.Contains(t, i.Stderr, "TOKEN was not sent to private.test:80")
			assert.NotContains(t, i.Stderr+l.host("sh", "-c", `cat "$0"/*.*`, i.Out), labToken)
		})
	}
}

func TestAMissingSecretIsTheUsersMistake(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	file := u.write("policy.yaml", "env: {pass: [NPM_TOKEN]}\nnetwork:\n  http: [{host: a.test, secret: TOKEN}]\n")
	for _, args := range [][]string{{"exec", "--policy=" + file, "--", "true"}, {"verify", "--policy=" + file}} {
		i := u.run(args...).exits(2)
		assert.Contains(t, i.Stderr, "line 3: the secret TOKEN is not set")
		assert.NoDirExists(t, i.Out)
	}
	found := u.run("check", file).exits(0).Stdout
	assert.Contains(t, found, "line 3: warning: the secret TOKEN is not set")
	assert.Contains(t, found, "network.http: [{host: HOST, secret: NPM_TOKEN}]")
	assert.Contains(t, found, "a.test: GET, HEAD, with TOKEN in Authorization")

	u.Env = append(u.Env, "TOKEN="+labToken, "NPM_TOKEN="+labToken)
	assert.Contains(t, u.sh("true", "--policy="+file, "--env=TOKEN").exits(2).Stderr, "stays outside")
	i := u.sh("touch ran", "--policy="+file).ends(record.Refused)
	assert.Contains(t, i.Stderr, "the variable NPM_TOKEN holds TOKEN")
	assert.NoFileExists(t, u.path("ran"))
}
