package hooks

import "context"

const (
	MaxDenials     = maxDenials
	MaxFailedStops = maxFailedStops
)

func RunOnHost(ctx context.Context, dir string, env []string, line string, command Command) (int, error) {
	return hostShell{dir: dir, env: env}.run(ctx, line, command)
}

func (h *Hooks) KnownCalls() int { return len(h.calls.byID) }

func (h *Hooks) FirstLine() string { return h.custom[0].line }

func (h *Hooks) FirstMatches(e Event) bool { return h.custom[0].matches(e) }
