package conversation

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

const id = "0a1b2c3d-0000-4000-8000-000000000001"

func receive(shelf Shelf, lines ...string) error {
	return Receive(
		strings.NewReader(strings.Join(lines, "\n")),
		shelf.Path,
		func(_ string, entry []byte) []byte { return bytes.ToUpper(entry) },
	)
}

func TestReceive(t *testing.T) {
	shelf := Shelf(t.TempDir())
	holds := func(want string) {
		t.Helper()
		data, err := os.ReadFile(shelf.Path(id))
		require.NoError(t, err)
		assert.Equal(t, want, string(data))
		files, _ := os.ReadDir(string(shelf))
		assert.Len(t, files, 1)
	}
	require.NoError(t, receive(shelf,
		"! "+id+".jsonl", `{"a":1}`, "{broken", ".", "! ../other.jsonl", `{"x":1}`, ".", "+ "+id+".jsonl", `{"b":2}`, "."))
	holds("{\"A\":1}\n{\"B\":2}\n")
	require.NoError(t, receive(shelf, "! "+id+".jsonl", `{"cut":"short"}`))
	holds("{\"A\":1}\n{\"B\":2}\n")
	require.NoError(t, receive(shelf, "! "+id+".jsonl", `{"c":3}`, ".", "! "+id+".jsonl", `{"d":4}`, "."))
	holds("{\"D\":4}\n")

	var many []string
	for i := range maxConversations + 1 {
		many = append(many, fmt.Sprintf("! 0a1b2c3d-0000-4000-8000-%012d.jsonl", i))
	}
	require.ErrorContains(t, receive(shelf, many...), "more than 100")
	holds("{\"D\":4}\n")
}

func TestFind(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	_, err := Find(id)
	require.ErrorContains(t, err, "no conversation found")
	_, err = Find("../" + id)
	require.ErrorContains(t, err, "neither")

	run, err := disk.StateDir("runs", "one")
	require.NoError(t, err)
	entry := []byte(`{"sessionId":"` + id + `"}` + "\n")
	require.NoError(t, os.WriteFile(filepath.Join(run, "session.jsonl"), entry, 0o644))
	require.NoError(
		t,
		os.WriteFile(filepath.Join(run, "result.json"), []byte(`{"version":1,"status":"success","session_id":"`+id+`"}`), 0o644),
	)
	for _, name := range []string{run, id, " " + strings.ToUpper(id)} {
		found, err := Find(name)
		require.NoError(t, err)
		assert.Equal(t, &Conversation{id, entry, run}, found)
	}

	linked := t.TempDir()
	require.NoError(t, os.Symlink(filepath.Join(run, "session.jsonl"), filepath.Join(linked, "session.jsonl")))
	_, err = Find(linked)
	require.ErrorContains(t, err, "not a plain file")
}
