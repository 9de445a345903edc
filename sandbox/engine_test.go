package sandbox

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

type specRecorder struct {
	Engine
	spec *Spec
}

func (r *specRecorder) Start(_ context.Context, spec *Spec) (Container, error) {
	r.spec = spec
	return nil, errors.ErrUnsupported
}

// The compiler compares the other mirrored types, since they are converted whole.
func TestEveryFieldOfTheWallsSpecReachesTheEngine(t *testing.T) {
	engine := &specRecorder{}
	container, err := wallEngine{engine}.Start(t.Context(), &wall.Spec{
		Image: "image", Layers: make([]layer.Layer, 1), Args: []string{"guest"}, UID: 1, GID: 2,
		Limits: evidence.Limits{Pids: 3}, Binds: make([]wall.Bind, 1), Copy: true, Progress: func(string) {},
	})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.True(t, container == nil)
	for field := range reflect.TypeFor[wall.Spec]().Fields() {
		got := reflect.ValueOf(*engine.spec).FieldByName(field.Name)
		assert.True(t, got.IsValid() && !got.IsZero(), field.Name)
	}
}
