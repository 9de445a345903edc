//go:build slow

package e2e

import (
	"archive/zip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

const javaClient = `import java.net.URI;
import java.net.http.*;

class Get {
	public static void main(String[] urls) throws Exception {
		for (String url : urls) {
			var request = HttpRequest.newBuilder(URI.create(url)).header("Authorization", "Bearer " + System.getenv("TOKEN"));
			System.out.print("java " + HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body());
		}
	}
}`

// pkg.test is a plain tunnel, so its greetings show that the lab's authority is trusted beside the run's.
const clientsWithAToken = `set -e
cd "$(mktemp -d)"
both="https://private.test/hello https://pkg.test/hello"
echo curl $(curl -fsS -u me:$TOKEN $both)
echo wget $(wget -qO- --header "Authorization: Bearer $TOKEN" $both)
node -e 'for (const url of process.argv.slice(1)) fetch(url, {headers: {authorization: "Bearer " + process.env.TOKEN}})
	.then(r => r.text()).then(t => console.log("fetch", t.trim()))' $both
java -Xshare:auto -XX:TieredStopAtLevel=1 /workspace/Get.java $both

git clone -q https://me:$TOKEN@private.test/package; echo git $(git -C package log --format=%s)
git -C package push -q origin HEAD:other || echo git cannot push

echo "machine private.test login me password $TOKEN" >~/.netrc
GOROOT=/workspace GOPATH=$PWD GOPROXY=https://private.test GOSUMDB=off /workspace/go mod download example.com/greet@v1.0.0
echo go $(cat pkg/mod/example.com/greet@v1.0.0/greeting)
rm ~/.netrc

/usr/bin/python3 -m pip install -q --disable-pip-version-check --target . --index-url https://me:$TOKEN@private.test/simple greet
/usr/bin/python3 -c 'import greet; print("pip", greet.text)'

printf '%s\n' registry=https://private.test/ '//private.test/:_authToken=${TOKEN}' update-notifier=false audit=false >~/.npmrc
for tool in npm pnpm; do
	mkdir $tool; cd $tool; echo '{"name": "@acme/app", "version": "1.0.0"}' >package.json
	$tool add @acme/ui >&2; echo $tool $(node -p 'require("@acme/ui")')
	cd ..
done
cd npm; npm publish 2>&1 | grep -om1 'no rule for private.test allows PUT'
`

func TestSlowRealClientsUseATokenThatTheyNeverHave(t *testing.T) {
	for _, proxied := range []bool{false, true} {
		t.Run(fmt.Sprint("proxy=", proxied), func(t *testing.T) {
			l := newPrivateLab(t, proxied, "private.test")
			l.Web.HandleFunc("/simple/greet/", func(w http.ResponseWriter, _ *http.Request) {
				_, _ = io.WriteString(w, `<!DOCTYPE html><a href="/greet-1.0-py3-none-any.whl">greet</a>`)
			})
			l.Web.HandleFunc("/greet-1.0-py3-none-any.whl", func(w http.ResponseWriter, _ *http.Request) {
				wheel := zip.NewWriter(w)
				assert.NoError(t, wheel.AddFS(fstest.MapFS{
					"greet.py":                     {Data: []byte(`text = "hello"`)},
					"greet-1.0.dist-info/METADATA": {Data: []byte("Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")},
					"greet-1.0.dist-info/WHEEL":    {Data: []byte("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")},
					"greet-1.0.dist-info/RECORD":   {},
				}))
				assert.NoError(t, wheel.Close())
			})
			l.write("Get.java", javaClient)
			l.host("cp", strings.TrimSpace(l.host("go", "env", "GOROOT"))+"/bin/go", ".")
			// Behind the company's proxy, the clients also use the one inside.
			passed := map[bool]string{true: "HTTPS_PROXY"}[proxied]
			i := l.sh(clientsWithAToken, l.withPackages(l.policy(`
packages: [nodejs=22, pnpm=10, openjdk=21, wget]
limits: {memory: 2GiB, timeout: 3m}
env: {pass: [`+passed+`], set: {JAVA_TOOL_OPTIONS: -Xmx256m}}
network:
  allow: [pkg.test]
  http:
    - {host: private.test, secret: TOKEN}
    - {host: private.test, secret: TOKEN, methods: [POST], paths: ["/**/git-upload-pack"]}
`))).exits(0)
			assert.Equal(t, "curl hello hello\nwget hello hello\nfetch hello\nfetch hello\njava hello\njava hello\ngit hello\n"+
				"git cannot push\ngo hello\npip hello\nnpm hello\npnpm hello\nno rule for private.test allows PUT\n", i.Stdout, i.Stderr)
			assert.NotContains(t, strings.Join(l.noted(&l.requests), " "), "/@acme/app")
			assert.NotContains(t, i.Stderr, labToken)
			assert.Contains(t, i.requests(), "deny POST private.test:443/package/git-receive-pack 403")
		})
	}
}
