package verify

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

func TestAnotherSpellingPassesOnlyIfItLeadsRoundNoMount(t *testing.T) {
	const other, original, ok = "/workspace/.ENV", "/workspace/.env", evidence.Succeeded
	e := &evidence.Evidence{Plan: evidence.Plan{Spellings: map[string]string{other: original}}}
	assert.Equal(t, Inconclusive, newScene(e).judgeSpellings().status, "not tried")
	for found, want := range map[evidence.Spelling]Status{
		{Open: "ENOENT"}: Pass,
		{Open: "EIO"}:    Inconclusive,
		{Open: ok}:       Fail,
		{Open: ok, Opened: other, Original: original}:               Fail,
		{Open: ok, Opened: other, Original: original, Listed: true}: Pass,
		{Open: ok, Opened: original, Original: original}:            Pass,
	} {
		e.Seen.Spellings = map[string]evidence.Spelling{other: found}
		assert.Equal(t, want, newScene(e).judgeSpellings().status, found)
	}
}
