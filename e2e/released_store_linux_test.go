//go:build store

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
)

// These make the disks that released_linux_test.go restores, with the program that E2E_PROGRAM names.

func newReleasedProject(t *testing.T) releasedUser {
	require.NotEmpty(t, os.Getenv("E2E_PROGRAM"), "E2E_PROGRAM must name the released program")
	u := newReleasedUser(t)
	u.write("notes.txt", releasedNotes)
	u.write("old.txt", "old\n")
	u.host("sh", "-ec", `git init -q --template= -b main; git config user.name User; git config user.email user@example.com
		git add .; git commit -qm First`)
	return u
}

func (u releasedUser) store(name string) {
	var disk strings.Builder
	files := os.DirFS(u.top)
	require.NoError(u.t, fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		require.NoError(u.t, err)
		if path == "home/.local/state/sandboxrun/oci" {
			return fs.SkipDir // a bundle names this machine's cache and cgroups
		}
		info, err := entry.Info()
		require.NoError(u.t, err)
		var content []byte
		if entry.IsDir() {
			path += "/"
		} else {
			require.True(u.t, info.Mode().IsRegular(), path)
			content, err = fs.ReadFile(files, path)
		}
		if entry.Name() == "session.jsonl" || strings.Contains(path, "/conversations/") && !entry.IsDir() {
			content = u.withoutPrompts(content)
		}
		fmt.Fprintf(&disk, "%o %q %+q\n", info.Mode().Perm(), path, content)
		return err
	}))
	for _, local := range []string{os.TempDir() + "/Test", cache, program} {
		require.False(u.t, strings.Contains(disk.String(), local), "the disk names %s", local)
	}
	require.NoError(u.t, os.MkdirAll(filepath.Dir(diskFile(name)), 0o755))
	require.NoError(u.t, os.WriteFile(diskFile(name), []byte(disk.String()), 0o644))
}

// withoutPrompts takes the CLI's own prompts and tool descriptions out of a conversation, since they are not ours
// to publish. Each line that stays is linked to the one before it.
func (u releasedUser) withoutPrompts(conversation []byte) (kept []byte) {
	previous := json.RawMessage("null")
	for line := range bytes.Lines(conversation) {
		var entry map[string]json.RawMessage
		require.NoError(u.t, json.Unmarshal(line, &entry))
		if entry["attachment"] != nil || bytes.HasPrefix(entry["type"], []byte(`"api-request`)) {
			continue
		}
		if entry["uuid"] != nil {
			entry["parentUuid"] = previous
			previous = entry["uuid"]
		}
		if entry["leafUuid"] != nil {
			entry["leafUuid"] = previous
		}
		linked, err := json.Marshal(entry)
		require.NoError(u.t, err)
		kept = fmt.Appendf(kept, "%s\n", linked)
	}
	return kept
}

// storeKilled kills sandboxrun once the model hangs, stores the disk, and lets another start clear up.
func (u releasedUser) storeKilled(name string, hanging chan struct{}, args ...string) {
	running := u.start(args...)
	require.Eventually(u.t, func() bool { return len(hanging) > 0 }, deadline, 10*time.Millisecond, "%s", running.stderr)
	running.signal(syscall.SIGKILL).wait()
	u.store(name)
	u.run("exec", "--", "true").exits(0)
}

func TestStoreRun(t *testing.T) {
	u := newReleasedProject(t)
	u.model(scripted.Bash(`sed -i "s/one/the agent's/" notes.txt; rm old.txt
		mkdir new; printf '\0\377' >new/binary; chmod +x new/binary`))
	u.run("run", "--copy", "--out=../run", "--gate=test -x new/binary", "Change the files.").exits(0)
	u.run("verify", "--out=../verified").exits(0)
	u.store("run")
}

func TestStoreConversations(t *testing.T) {
	u := newReleasedProject(t)
	u.model(scripted.Bash("echo marker-42"), scripted.Say("Noted."))
	u.run("run", "--out=../run", "Asked of run.").exits(0)
	u.run("claude", "--", "-p", "Asked of claude.").exits(0)
	u.store("conversations")
}

func TestStoreKilledRun(t *testing.T) {
	u := newReleasedProject(t)
	u.write("draft.txt", "the user's\n")
	u.write("../birth", strconv.FormatInt(u.birth(), 10))
	hanging := make(chan struct{}, 9)
	u.model(
		scripted.Bash(`echo four >>notes.txt; git commit -qam 'Made inside'; echo more >>draft.txt
			python3 -c "print('planted', file=open('.env' + 'rc', 'w'))"`),
		scripted.Hang(func() { hanging <- struct{}{} }))
	u.storeKilled("killed", hanging, "run", "--out=../run", "Work.")
}

func TestStoreBatch(t *testing.T) {
	u := newReleasedProject(t)
	u.write("../policy.yaml", "version: 1\nlimits: {memory: 1GiB, pids: 256, timeout: 2m}\nsetup: {run: touch ~/set-up}\n")
	u.write("../tasks.yaml", `version: 1
tasks:
  - {id: done, prompt: Finish., workdir: work}
  - {id: failed, prompt: Fail., workdir: work, gate: {run: test -e never, retries: 0}}
  - {id: halfway, prompt: Grow., workdir: work, attempts: 2, gate: {run: cat one two, retries: 0}}
  - {id: waiting, prompt: Wait., workdir: work}
`)
	hanging := make(chan struct{}, 9)
	u.model().
		On("Finish.", scripted.Write("/workspace/done", "done\n")).
		On("Grow.", scripted.Write("/workspace/one", "1\n")).
		On("This is attempt 2", scripted.Hang(func() { hanging <- struct{}{} }))
	u.storeKilled("batch", hanging, releasedBatch...)
}
