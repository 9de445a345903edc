package agent

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// killOthers kills each process outside the sessions that its arguments name. The
// CLI's MCP servers share its session, and each command of the agent has its own.
// The guest is spared, since a hook that it relays would block if it were killed.
const killOthers = `spared=" $* $$ " again=1
while ((again)); do
	again=0
	for process in /proc/[0-9]*; do
		stat= pid=${process#/proc/}
		read -r -d '' stat <"$process/stat"
		fields=(${stat##*) })
		[[ $pid == 1 || $spared == *" ${fields[3]} "* || $process/exe -ef ` + sandbox.Guest + ` ]] && continue
		kill -9 "$pid" && [[ ${fields[0]} != Z ]] && again=1
	done 2>/dev/null
done
true`

// lastGate runs the gate once kill has ended the agent's processes, so that it
// does not pass on account of a server or a watcher that the agent left running.
// Its verdict stands until the next hook event.
func (s *Session) lastGate(ctx context.Context, kill func(context.Context) error) (ending, error) {
	if s.policy.Hooks.Gate.Run == "" {
		return ending{}, nil
	}
	s.gateMu.Lock()
	defer s.gateMu.Unlock()
	if !s.gateStands {
		s.Hooks.Drain()
		s.Services.Kill()
		if err := kill(ctx); err != nil {
			return ending{}, err
		}
		runGate := s.Hooks.RunGate
		if s.policy.Hooks.Gate.Fresh {
			runGate = s.freshGate
		}
		s.Result.Gate = new(runGate(ctx))
		s.gateStands = true
	}
	if gate := s.Result.Gate; !gate.Passed {
		return ending{record.GateFailed, gateFailure(gate)}, nil
	}
	return ending{}, nil
}

func gateFailure(gate *record.Gate) string {
	reason := fmt.Sprintf("the gate `%s` exited with code %d", gate.Command, gate.ExitCode)
	if gate.ExitCode < 0 {
		reason = fmt.Sprintf("the gate `%s` did not run to its end", gate.Command)
	}
	if gate.Fresh {
		reason += " in a fresh sandbox"
	}
	return withDetail(reason, gate.Cause)
}

// afterGate makes each event wait for a last gate that is running, so that a
// prompt which the caller has queued starts no work under it.
func (s *Session) afterGate(events http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.gateMu.Lock()
		s.gateStands = false
		s.gateMu.Unlock()
		events.ServeHTTP(w, r)
	})
}

// checkTurn gives the status that the run would have if it ended with the CLI's
// latest result, or "" if that is too early to say. The CLI lives on, for its
// caller may send another prompt.
func (s *Session) checkTurn(ctx context.Context) (status record.Status, reason string) {
	switch result := s.stream.Report().Result; {
	case ctx.Err() != nil || result == nil:
		return "", ""
	case result.Status != "":
		return result.Status, s.Redactor.Text(result.Reason)
	case s.Hooks.Paused():
		return "", ""
	}
	e, err := s.checkWork(ctx, s.killAgentsProcesses)
	_ = s.Services.Start(ctx) // for the next turn, whose gate reports one that cannot start
	switch {
	case ctx.Err() != nil:
		return "", ""
	case err != nil:
		return record.AgentError, s.Redactor.Text(err.Error())
	}
	return cmp.Or(e.status, record.Success), s.Redactor.Text(e.reason)
}

// killAgentsProcesses leaves the CLI alive.
func (s *Session) killAgentsProcesses(ctx context.Context) error {
	code, err := s.runInside(ctx, hooks.Command{Args: hooks.Bash(killOthers, strconv.FormatInt(s.cliPID.Load(), 10))})
	if err == nil && code != 0 {
		err = fmt.Errorf("cannot go through the sandbox's processes: exit code %d", code)
	}
	return err
}
