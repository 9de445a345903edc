package cli

import (
	"context"

	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/verify"
)

// rehearse returns found with the probes of `verify --agent`. Its error is the user's.
func rehearse(ctx context.Context, config run.Config, agentBinary string, found *verify.Report) (*verify.Report, error) {
	say("rehearsing the rules and hooks with the real CLI and a scripted model")
	probes, err := agent.Rehearse(ctx, agent.Config{Config: config, Binary: agentBinary})
	if err != nil {
		return nil, err
	}
	found.Add(probes...)
	return found, nil
}
