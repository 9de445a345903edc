package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/images"
	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// tinyBase gives the daemon an image of busybox, and returns its name.
func tinyBase(u *user) string {
	name := "sandboxrun-test-base:" + disk.Nonce()
	u.host("sh", "-ec", `mkdir -p "$HOME/root/bin"; cd "$HOME/root"; cp "$(command -v busybox)" bin
		for name in sh cat ls find sort; do ln -s busybox bin/$name; done; tar c . | docker import - `+name)
	u.t.Cleanup(func() { u.host("docker", "rmi", name) })
	return name
}

func TestADockerfileIsBuiltWhenItsInputsChange(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, u *user) {
		u.write("Dockerfile", "FROM "+tinyBase(u)+"\nCOPY deps /deps\nRUN find /deps -type f >/built\n"+
			"ENV GEM_HOME=/gems BASH_ENV=/start NPM_TOKEN=secret\n")
		u.write("deps/lock", "one\n")
		u.write("deps/.env", "secret")
		flags := []string{"--image", "dockerfile:Dockerfile", "--deny", "Read(.env)"}
		const building = "with Docker, outside the sandbox"

		first := u.sh(`cat /built /deps/lock; echo $GEM_HOME $BASH_ENV $NPM_TOKEN; echo >other; echo >Dockerfile`, flags...).exits(1)
		assert.Equal(t, "/deps/lock\none\n/gems\n", first.Stdout)
		assert.Contains(t, first.Stderr, building)
		assert.Contains(t, first.Stderr, "Dockerfile: Read-only file system")
		assert.Empty(t, first.result().Warnings)

		second := u.keep(u.sh("echo two >deps/lock", flags...).exits(0))
		assert.NotContains(t, second.Stderr, building)
		assert.Contains(t, strings.Join(second.result().Warnings, "\n"), `read ["deps/lock"] before the next run`)

		policy := u.policy("setup: cat /deps/lock; false")
		third := u.sh("true", append(flags, policy)...).result()
		assert.Contains(t, third.Reason, "two")
		assert.Contains(t, strings.Join(third.Hints, "\n"), "BASH_ENV, NPM_TOKEN")

		listed := u.run("image", "prune", "--dry-run", "--engine", "docker").exits(0)
		assert.Contains(t, listed.Stdout, images.BuildRepository)
	})
}

func TestADevContainerLoosensNothing(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.Env = append(u.Env, "MINE=the-hosts")
	u.write(".devcontainer/Dockerfile",
		"FROM "+tinyBase(u)+" AS dev\nARG A=unset B\nENV BUILT=$A-$B\nFROM dev\nRUN echo why; exit 3\n")
	u.write(".devcontainer/devcontainer.json", `{ // as an editor writes it
		"build": {"dockerfile": "Dockerfile", "target": "dev", "args": {"A": "${localEnv:MINE}", "B": "b"}},
		"containerEnv": {"C": "c", "D": "${localEnv:MINE}", "LD_PRELOAD": "x.so"},
		"initializeCommand": "touch ran", "runArgs": ["--privileged"],
	}`)
	run := u.sh("echo $BUILT $C $D $LD_PRELOAD", "--image", "devcontainer:.devcontainer/devcontainer.json").exits(0)
	assert.Equal(t, "unset-b c\n", run.Stdout)
	assert.Contains(t, run.Stderr, "ignored in the dev container: initializeCommand, runArgs")
	assert.NoFileExists(t, u.path("ran"))

	assert.Contains(t, u.sh("true", "--image", "dockerfile:.devcontainer/Dockerfile").exits(125).Stderr, "why")
	assert.Contains(t, u.sh("true", "--image", "dockerfile:missing").exits(2).Stderr, "missing")
}
