package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/egress"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

// maxHints keeps a process that asks for many hosts from burying the summary.
const maxHints = 10

// hostLog audits each connection and request, and gathers what the user should be told.
type hostLog struct {
	audit func(record.Event)

	mu    sync.Mutex
	hints []string
}

func (l *hostLog) connection(e egress.Event, setup bool) {
	line := record.Event{
		Kind: record.KindConnection, Host: e.Host, Decision: record.Allow, By: "allowlist",
		BytesSent: e.Sent, BytesReceived: e.Received, DurationMS: e.Duration.Milliseconds(),
	}
	if e.Method != "" {
		line.Kind = record.KindHTTP
		line.Method = e.Method
		line.Path = e.Path
		line.Status = e.Status
	}
	if e.Warning != "" {
		line.Reason = e.Warning
		l.hint(e.Warning)
	}
	if denial, denied := errors.AsType[*egress.Denial](e.Err); denied {
		line.Decision, line.Reason = record.Deny, denial.Reason
		l.hint(hintFor(e.Host, denial, setup))
	} else if e.Err != nil {
		line.Failed, line.Reason = true, e.Err.Error()
		l.hint(line.Reason)
	}
	if l.audit != nil {
		l.audit(line)
	}
}

func hintFor(host string, denial *egress.Denial, setup bool) string {
	if denial.Range != "" {
		return fmt.Sprintf("%s was denied, since it has a private address: add %s to network.private_ranges", host, denial.Range)
	}
	if denial.Entry == "" {
		return fmt.Sprintf("%q was denied: %s", host, denial.Reason)
	}
	entry := denial.Entry
	if strings.HasPrefix(entry, "[") {
		entry = "'" + entry + "'" // a shell would take it for a pattern
	}
	hint := host + " was denied: allow it with --allow-host " + entry
	if setup {
		hint = host + " was denied to the set-up: add it to setup.allow, or allow it throughout with --allow-host " + entry
	}
	if !strings.Contains(host, ":") {
		hint += " (add :PORT for a port other than 80 and 443)"
	}
	return hint
}

func (l *hostLog) unused(hosts []hostrule.Host) {
	for _, host := range hosts {
		l.hint(fmt.Sprintf("%s was looked up, but nothing connected to its allowed ports: "+
			"if a connection was refused, allow its port with --allow-host %[1]s:PORT", host))
	}
}

func (l *hostLog) hint(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case slices.Contains(l.hints, text), len(l.hints) > maxHints:
	case len(l.hints) == maxHints:
		l.hints = append(l.hints, "more connections failed: see "+record.AuditFile)
	default:
		l.hints = append(l.hints, text)
	}
}
