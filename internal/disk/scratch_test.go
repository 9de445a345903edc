package disk

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSweepRemovesOnlyWhatTheDeadLeft(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	name := func(end string) string { return filepath.Join(dir, TempPrefix+end) }
	live, remove, err := TempDir()
	require.NoError(t, err)
	dead, notOurs, link := name(Nonce()), name("notes"), name(Nonce())
	require.NoError(t, os.MkdirAll(dead+"/run", 0o700))
	require.NoError(t, os.MkdirAll(notOurs+"/kept", 0o700))
	require.NoError(t, os.Symlink(notOurs, link))

	Sweep(dir, TempPrefix)
	assert.NoDirExists(t, dead)
	assert.DirExists(t, live)
	assert.DirExists(t, link+"/kept")
	remove()
	assert.NoDirExists(t, live)
}

func TestFileSurvivesSweepsFromItsFirstMoment(t *testing.T) {
	dir := t.TempDir()
	done := make(chan struct{})
	var sweeper sync.WaitGroup
	defer sweeper.Wait()
	defer close(done)
	sweeper.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				Sweep(dir, TempPrefix)
			}
		}
	})
	for range 500 {
		path := filepath.Join(dir, TempPrefix+Nonce())
		remove, err := TempFile(path, "x")
		require.NoError(t, err)
		require.FileExists(t, path)
		remove()
	}
}
