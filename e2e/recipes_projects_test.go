//go:build recipes

package e2e

import "testing"

func TestRecipeGo(t *testing.T) {
	u := newUser(t)
	u.sh("go version | grep go1.25", u.recipe(t, "Go")).exits(0)
}
