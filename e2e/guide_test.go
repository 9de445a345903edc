package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
)

// The test brings its own program and key.
var guideCommandsLeftOut = []string{
	"go install github.com/sandboxrun/sandboxrun/cmd/sandboxrun@latest\n",
	"export ANTHROPIC_API_KEY=...\n",
}

// The guide's sh blocks run in one shell. Each line of any other block must be printed by the sh block before it.
func TestGuideWorksAsWritten(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/guide.md")
	require.NoError(t, err)
	const separator = "-- next block --"
	var script string
	var shown []string
	for _, block := range regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```").FindAllStringSubmatch(string(page), -1) {
		switch language, content := block[1], block[2]; {
		case language != "sh":
			shown[len(shown)-1] += content
		case !slices.Contains(guideCommandsLeftOut, content):
			script += content + "echo " + separator + "\n"
			shown = append(shown, "")
		}
	}

	u := newUser(t)
	m := u.model(
		scripted.Read("/workspace/prices.py"),
		scripted.Edit("/workspace/prices.py", "price - percent", "price * (100 - percent) / 100"),
	)
	bin := t.TempDir()
	require.NoError(t, os.Symlink(program, filepath.Join(bin, "sandboxrun")))
	u.Env = append(u.Env, "PATH="+bin+":"+os.Getenv("PATH"))
	u.write(filepath.Join(u.Home, ".gitconfig"), "[user]\nname = Reader\nemail = reader@example.com\n")
	ctx, cancel := context.WithTimeout(t.Context(), 2*deadline)
	defer cancel()
	shell := exec.CommandContext(ctx, "sh", "-ec", script)
	shell.Dir = u.Dir
	shell.Env = u.Env
	shell.WaitDelay = time.Second
	output, err := shell.CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)

	printed := strings.Split(string(output), separator)
	require.Len(t, printed, len(shown)+1)
	for i, lines := range shown {
		for line := range strings.Lines(lines) {
			assert.Regexp(t, "(?m)^"+strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*"), printed[i])
		}
	}
	assert.Equal(t, "?? sandboxrun.yaml\n", u.host("git", "-C", "shop", "status", "--short"), "the last step takes the patch back")
	assert.False(t, m.Saw("not-for-the-agent"))
}

// This is the table of docs/setup.md, for runs in place. Each phase lists what it finds, and leaves its own marks.
func TestWhatSurvivesEachPhase(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("phase.sh", `echo $(ls -d left-* ~/left-* /tmp/left-* 2>/dev/null) $LEFT \
	$(cat /proc/*/cmdline 2>/dev/null | grep -ao '[s]erver-of-[a-z]*') >found-by-$1
touch left-$1 ~/left-$1 /tmp/left-$1
export LEFT=variable
setsid bash -c "exec -a server-of-$1 sleep 100" >/dev/null 2>&1 &
`)
	u.model(scripted.Bash(". ./phase.sh agent"))
	u.run("run", "Go.", u.policy(`limits: {memory: 1GiB, pids: 256, timeout: 2m}
setup: . ./phase.sh setup
hooks: {gate: . ./phase.sh gate}
`)).exits(0)
	u.sh("set next; . ./phase.sh").exits(0)

	assert.Equal(t, "/home/sandbox/left-setup /tmp/left-setup left-setup\n", u.read("found-by-agent"))
	assert.Equal(t, "/home/sandbox/left-agent /home/sandbox/left-gate /home/sandbox/left-setup "+
		"/tmp/left-agent /tmp/left-gate /tmp/left-setup left-agent left-gate left-setup\n", u.read("found-by-gate"))
	assert.Equal(t, "left-agent left-gate left-setup\n", u.read("found-by-next"))
}
