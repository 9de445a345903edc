package cli

import (
	"fmt"
	"os"

	"github.com/sandboxrun/sandboxrun/internal/claude/conversation"
)

// findConversation returns the conversation that --resume names. out is the new run's directory.
func findConversation(name, workdir, out string) (*conversation.Conversation, error) {
	names := []string{name}
	if err := resolveLast(workdir, names); err != nil {
		return nil, fmt.Errorf("--resume: %w", err)
	}
	name = names[0]
	earlier, _ := os.Stat(name)
	if next, err := os.Stat(out); err == nil && os.SameFile(earlier, next) {
		return nil, fmt.Errorf("--resume: the new run would replace the records in %s: give it another --out", name)
	}
	c, err := conversation.Find(name)
	if err != nil {
		return nil, fmt.Errorf("--resume: %w", err)
	}
	return c, nil
}
