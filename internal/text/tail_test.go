package text

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestKeepsTheEndAndRedactsBeforeItCuts(t *testing.T) {
	var b Tail
	for range 1000 {
		fmt.Fprint(&b, strings.Repeat("x", 1000))
	}
	fmt.Fprint(&b, "secret", strings.Repeat("y", tailShown-3))

	text := b.Text(func(s string) string { return strings.ReplaceAll(s, "secret", "******") })
	assert.Equal(t, "…***"+strings.Repeat("y", tailShown-3), text)
	assert.LessOrEqual(t, len(b.data), 2*tailKept)
}
