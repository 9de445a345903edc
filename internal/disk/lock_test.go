package disk

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLocksTakeTurns(t *testing.T) {
	for _, path := range []string{t.TempDir(), filepath.Join(t.TempDir(), "new")} {
		first, err := ShareLock(t.Context(), path)
		require.NoError(t, err)
		second, err := ShareLock(t.Context(), path)
		require.NoError(t, err)
		require.NoError(t, second.Close())
		_, err = TryLock(path)
		require.ErrorIs(t, err, ErrLocked)

		ctx, cancel := context.WithCancel(t.Context())
		_, err = WaitLock(ctx, path, cancel)
		require.ErrorIs(t, err, context.Canceled)

		last, err := WaitLock(t.Context(), path, func() { assert.NoError(t, first.Close()) })
		require.NoError(t, err)
		assert.NoError(t, last.Close())
		assert.NoError(t, last.Close())
	}
}

func TestOnlyWhatNobodyHoldsIsAbandoned(t *testing.T) {
	for _, lockName := range []string{Itself, "lock"} {
		parent := t.TempDir()
		live, dead := filepath.Join(parent, "live"), filepath.Join(parent, "dead")
		require.NoError(t, os.Mkdir(dead, 0o700))
		held, err := Hold(live, lockName, func() error { return os.Mkdir(live, 0o700) })
		require.NoError(t, err)

		var found []string
		for lock := range Abandoned(parent, lockName, fs.DirEntry.IsDir) {
			found = append(found, lock.Path)
			require.NoError(t, lock.Close())
		}
		assert.Equal(t, []string{dead}, found)
		assert.NoError(t, held.Close())
	}
}
