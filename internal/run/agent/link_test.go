package agent

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/sandbox"
)

func TestLinks(t *testing.T) {
	type both struct {
		files []sandbox.File
		late  []string
	}
	for paths, want := range map[string]both{
		"/Users/ada/p":        {files: []sandbox.File{{Path: "/Users/ada/p", Link: "/workspace"}}},
		"/private/p /tmp/p":   {[]sandbox.File{{Path: "/private/p", Link: "/workspace"}}, []string{"/tmp/p"}},
		"/root/a /root/b":     {[]sandbox.File{{Path: "/root", Link: "/tmp/.root"}}, []string{"/tmp/.root/a", "/tmp/.root/b"}},
		"/tmp/p /tmp/p/again": {late: []string{"/tmp/p"}},
		"/usr/src/app /var/lib /home /workspace/sub /etc/claude-code " + sandbox.Home + "/.claude": {},
	} {
		got := linksFor(strings.Fields(paths))
		assert.Equal(t, want, both{got.files, got.late}, paths)
	}
}
