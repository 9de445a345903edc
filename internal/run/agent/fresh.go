package agent

import (
	"context"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// freshGate runs the gate in a new sandbox. If it fails there and passes in the agent's, its Cause says why.
func (s *Session) freshGate(ctx context.Context) record.Gate {
	var lacks string
	gate := s.Hooks.RunGateWith(ctx, func(ctx context.Context, c hooks.Command) (code int, err error) {
		code, lacks, err = s.RunFresh(ctx, sandbox.Command{Args: c.Args, Stdout: c.Stdout, Stderr: c.Stderr})
		return code, err
	})
	gate.Fresh = true
	if !gate.Passed && lacks != "" && s.Hooks.GatePassesHere(ctx) {
		gate.Cause = s.Redactor.Text("it passed in the agent's own sandbox, so it likely depends on " + lacks)
	}
	return gate
}
