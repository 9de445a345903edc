package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

const (
	labToken   = "made-up-token/4f9a+71c2"
	httpLimits = "limits: {memory: 1GiB, pids: 256, timeout: 2m}\n"
)

// newPrivateLab makes a lab in which private.test serves what pkg.test does, to those who
// have the token. With proxied, only a company's proxy knows any name.
func newPrivateLab(t *testing.T, proxied bool) *lab {
	address := labPublic
	if proxied {
		address = ""
	}
	l := newLab(t, map[string]string{"proxy.test": labPrivate, "tools.test": address, "pkg.test": address, "private.test": address})
	if proxied {
		l.serveProxy(labPrivate+":3128", "me", "the-proxy-password")
		l.Env = append(l.Env, "ALL_PROXY=http://me:the-proxy-password@proxy.test:3128")
	}
	l.Env = append(l.Env, "TOKEN="+labToken)
	public := l.Web
	l.servePackages()
	public.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("Authorization")) })
	l.Web = http.NewServeMux()
	l.Web.Handle("/", public)
	l.Web.HandleFunc("private.test/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != labToken && r.Header.Get("Authorization") != "Bearer "+labToken {
			w.Header().Set("Www-Authenticate", `Basic realm="private"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		public.ServeHTTP(w, r)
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
			l := newPrivateLab(t, n%2 == 1)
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
			assert.Equal(t, "17 install hello\n[] "+placeholder+"\nBearer "+strings.Repeat("*", len(labToken))+"\nBearer "+placeholder+"\n\n"+
				"sandboxrun: no rule for private.test allows GET /hello: to allow it, add "+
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
