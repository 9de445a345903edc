package ship

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// directory is a Volume on this machine.
type directory struct {
	*os.Root
	usage int64
	// breaks cuts the connection in the middle of a Get.
	breaks bool
}

func (d *directory) Put(_ context.Context, archive io.Reader) error {
	return tarball.Unpack(archive, d.Root, tarball.Options{})
}

func (d *directory) Get(_ context.Context, name string) (io.ReadCloser, error) {
	root, err := d.OpenRoot(name)
	archive := tarball.Stream(func(w io.Writer) error { return tarball.Pack(w, root, nil) })
	if d.breaks {
		return io.NopCloser(io.MultiReader(io.LimitReader(archive, 512), iotest.ErrReader(io.ErrClosedPipe))), err
	}
	return archive, err
}

func (d *directory) Usage() (int64, error) { return d.usage, nil }

func send(t *testing.T) (c *Copy, volume *directory, workdir string) {
	workdir = filepath.Join(t.TempDir(), "work")
	mask := filepath.Join(t.TempDir(), "mask")
	require.NoError(t, os.MkdirAll(workdir+"/tests", 0o755))
	require.NoError(t, os.WriteFile(workdir+"/a", []byte("old"), 0o644))
	require.NoError(t, os.WriteFile(mask, nil, 0o644))
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { _ = root.Close() })
	volume = &directory{Root: root, usage: 5000}
	c, err = Send(t.Context(), volume, &wall.Spec{
		UID: os.Getuid(), GID: os.Getgid(), Limits: evidence.Limits{Disk: 1000},
		Binds: []wall.Bind{
			{Source: workdir, Target: "/workspace", Writable: true}, {Source: workdir + "/tests", Target: "/workspace/tests"},
			{Source: mask, Target: "/workspace/.env"}, {Source: mask, Target: "/workspace/key"},
		},
	})
	require.NoError(t, err)
	return c, volume, workdir
}

func TestChangesComeBack(t *testing.T) {
	t.Parallel()
	c, volume, workdir := send(t)
	var sources []string
	for _, bind := range c.Binds {
		sources = append(sources, bind.Source)
	}
	assert.Equal(t, []string{"0", "0/tests", "1", "1"}, sources)
	require.NoError(t, volume.Rename("0/a", "0/b"))
	require.NoError(t, c.Fetch(t.Context()))
	assert.NoFileExists(t, workdir+"/a")
	content, err := os.ReadFile(workdir + "/b")
	require.NoError(t, err)
	assert.Equal(t, "old", string(content))
}

func TestABrokenConnectionDeletesNothing(t *testing.T) {
	t.Parallel()
	c, volume, workdir := send(t)
	volume.breaks = true
	require.ErrorIs(t, c.Fetch(t.Context()), io.ErrClosedPipe)
	assert.FileExists(t, workdir+"/a")
	assert.DirExists(t, workdir+"/tests")
}

func TestGrowthPastTheLimitIsAViolation(t *testing.T) {
	t.Parallel()
	c, volume, _ := send(t)
	volume.usage += 1001
	require.ErrorIs(t, c.Watch(nil), wall.ErrViolation)
	require.NoError(t, volume.WriteFile("0/big", make([]byte, 1<<16), 0o644))
	assert.ErrorIs(t, c.Fetch(t.Context()), wall.ErrViolation)
}
