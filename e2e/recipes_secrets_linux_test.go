//go:build recipes

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/shell"
)

func TestRecipePrivateRegistry(t *testing.T) {
	l := newPrivateLab(t, false, "npm.example.com")
	l.Env = append(l.Env, "NPM_TOKEN="+labToken)
	l.write("package.json", `{"dependencies": {"@acme/ui": "1.0.0"}}`)
	l.write(".gitignore", "node_modules\n")
	i := l.sh(`node -p 'require("@acme/ui")'; echo $NPM_TOKEN; curl -s https://npm.example.com/hello || echo closed`,
		l.withPackages(l.recipe(t, "A private npm registry"))).exits(0)
	assert.Equal(t, "hello\nsandboxrun-NPM_TOKEN-placeholder\nclosed\n", i.Stdout)
	assert.Contains(t, i.requests(), "allow GET npm.example.com:443/@acme%2fui 200")
}

func TestRecipeGitHub(t *testing.T) {
	l := newPrivateLab(t, false, "github.com", "api.github.com")
	l.Env = append(l.Env, "GH_TOKEN="+labToken)
	l.Web.HandleFunc("/repos/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, r.Method, r.URL.Path) })
	l.Web.HandleFunc("/acme/app.git/", func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = strings.Replace(r.URL.Path, "/acme/app.git", "/package", 1)
		l.Web.ServeHTTP(w, r)
	})
	i := l.sh("set -e\n"+recipeBlocks(t, "A read-only GitHub token", "sh")[0]+`git -C ~/app log --format=%s
		git -C ~/app push origin HEAD:other || echo no push
		curl -fs -H "Authorization: Bearer $GH_TOKEN" -d '{}' https://api.github.com/repos/acme/app/issues || echo no issue
		curl -fs -H "Authorization: Bearer $GH_TOKEN" https://api.github.com/repos/acme/other || echo no other`,
		l.recipe(t, "A read-only GitHub token")).exits(0)
	assert.Equal(t, "GET /repos/acme/app/issues/1\nhello\nno push\nno issue\nno other\n", i.Stdout)
	assert.Contains(t, i.requests(), "deny POST github.com:443/acme/app.git/git-receive-pack 403")
}

func TestRecipeCodex(t *testing.T) {
	l := newPrivateLab(t, false, "api.openai.com")
	l.Env = append(l.Env, "OPENAI_API_KEY="+labToken)
	l.Web.HandleFunc("POST /v1/responses", func(w http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		assert.NotContains(t, string(request), `"type":"web_search"`)
		item := `{"type": "function_call", "call_id": "1", "name": "exec_command", "arguments": "{\"cmd\": \"env >seen\"}"}`
		if strings.Contains(string(request), `"type":"function_call_output"`) {
			item = `{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}`
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: {\"type\": \"response.output_item.done\", \"item\": %s}\n\n", item)
		fmt.Fprint(w, "data: {\"type\": \"response.completed\", \"response\": {\"id\": \"1\"}}\n\n")
	})
	command := recipeBlocks(t, "Codex", "sh", "--policy codex.yaml", l.withPackages(l.recipe(t, "Codex")))[0]
	args, err := shell.Fields(command, nil)
	require.NoError(t, err)
	i := l.run(args[1:]...).exits(0)
	assert.Equal(t, "Done.\n", i.Stdout)
	assert.Contains(t, l.read("seen"), "HOME=/home/sandbox", i.Stderr)
	assert.NotContains(t, l.read("seen"), labToken)
	assert.Contains(t, i.requests(), "allow POST api.openai.com:443/v1/responses 200")
}
