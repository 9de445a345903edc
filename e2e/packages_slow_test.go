//go:build slow

package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSlowPackagesCompileCgoAndNativeModules(t *testing.T) {
	u := newUser(t)
	u.Env = append(u.Env, "SSL_CERT_FILE="+os.Getenv("SSL_CERT_FILE"))
	u.write("go/go.mod", "module a\ngo 1.22\n")
	u.write("go/a.go", "package main\n\n// static int answer() { return 42; }\nimport \"C\"\n\n"+
		"func main() { print(C.answer(), \"\\n\") }\n")
	u.write("node/package.json", `{"name": "a", "version": "1.0.0"}`)
	u.write("node/binding.gyp", `{"targets": [{"target_name": "a", "sources": ["a.cc"]}]}`)
	u.write("node/a.cc", `#include <node_api.h>
NAPI_MODULE_INIT() { napi_value answer; napi_create_int32(env, 43, &answer); return answer; }`)
	policy := u.policy("packages: [go, nodejs=22, c-compiler, cxx-compiler]")

	run := u.sh(`cd go && go run . 2>&1 && cd ../node && npm rebuild --offline >&2 && node -p 'require("./build/Release/a")'`,
		policy)
	assert.Equal(t, "42\n43\n", run.exits(0).Stdout)
}
