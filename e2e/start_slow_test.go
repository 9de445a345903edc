//go:build slow

package e2e

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSlowTwoHundredInARowAreAllAccepted(t *testing.T) {
	t.Parallel()
	var rows sync.WaitGroup
	for _, engine := range engines {
		u := newUser(t)
		u.Engine = engine
		rows.Go(func() {
			for n := range 200 {
				if i := u.run("exec", "--", "true"); !assert.Zero(t, i.Code, "start %d on %s: %s", n, engine, i.Stderr) {
					return
				}
			}
		})
	}
	rows.Wait()
}
