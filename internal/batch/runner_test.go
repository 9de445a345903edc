package batch

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
)

func TestOnlyRecordsThatWereNotStoredStopTheBatch(t *testing.T) {
	stored, empty := &record.Dir{Path: t.TempDir()}, &record.Dir{Path: t.TempDir()}
	require.NoError(t, stored.WriteResult(&record.Result{Status: record.AgentError}))
	full := &fs.PathError{Op: "write", Path: record.PatchFile, Err: syscall.ENOSPC}

	assert.NoError(t, unusable(&run.Job{Dir: stored, Fault: errors.New("the workdir could not be checked after the run")}))
	assert.Error(t, unusable(&run.Job{Dir: stored, Fault: full}))
	assert.Error(t, unusable(&run.Job{Dir: stored, Fault: errors.New("git: write error: No space left on device")}))
	assert.Error(t, unusable(&run.Job{Dir: stored, Fault: syscall.EDQUOT}))
	assert.Error(t, unusable(&run.Job{Dir: empty, Fault: syscall.EIO}))
	assert.Error(t, unusable(&run.Job{Err: full}))
	assert.NoError(t, unusable(&run.Job{Dir: stored, Refusal: fmt.Errorf("%w: %w", workspace.ErrSeed, full)}),
		"a full disk does not throw away the attempts so far")
}
