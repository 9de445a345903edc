package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

var denied = badge{"denied", bad}

// timeline has one row for each step of a run. The audit's lines about one
// tool call (the call, the rulings, its end) become one row.
func timeline(audit []record.Event) section {
	t := &table{Columns: []column{
		{Name: "At", Short: true}, {Name: "Step", Short: true}, {Name: "Input"}, {Name: "Outcome"},
	}}
	calls := map[string]int{}
	for _, e := range audit {
		if !isStep(e) {
			continue
		}
		i, seen := calls[e.ToolUseID]
		if !seen || e.Kind == record.KindHook || e.Kind == record.KindChange {
			i = len(t.Rows)
			at := fmt.Sprintf("%.1fs", e.Time.Sub(audit[0].Time).Seconds())
			t.Rows = append(t.Rows, row{stepBadge(e), []string{at, stepName(e), cmp.Or(e.Input, e.Text), ""}})
			if e.ToolUseID != "" && isAboutCall(e) {
				calls[e.ToolUseID] = i
			}
		}
		if e.Decision == record.Allow && e.By == "sandboxrun" {
			continue // "nothing objects" would stand beside nearly every call
		}
		// A denied call also ends as a failure, which must not hide the denial.
		if r := &t.Rows[i]; r.Badge != denied || r.Cells[3] == "" {
			if r.Badge != denied {
				r.Badge = stepBadge(e)
			}
			r.Cells[3] = cmp.Or(e.Reason, r.Cells[3])
		}
	}
	return section{Title: "Timeline", Aside: t.shorten(), Table: t}
}

func isAboutCall(e record.Event) bool {
	return e.Kind == record.KindToolCall || e.Kind == record.KindDecision || e.Kind == record.KindToolResult
}

func isStep(e record.Event) bool {
	if e.Kind == record.KindModelRequest {
		return e.Failed || e.Decision == record.Deny
	}
	return !isTraffic(e)
}

func isTraffic(e record.Event) bool {
	return e.Kind == record.KindConnection || e.Kind == record.KindHTTP
}

func stepName(e record.Event) string {
	name := strings.ReplaceAll(string(e.Kind), "_", " ")
	if isAboutCall(e) {
		name = cmp.Or(e.Tool, name)
	}
	if e.Subagent != "" {
		name += " (" + e.Subagent + ")"
	}
	return name
}

func stepBadge(e record.Event) badge {
	switch {
	case e.Decision == record.Deny:
		return denied
	case e.Failed:
		return badge{"failed", doubt}
	case e.Kind == record.KindToolCall || e.Kind == record.KindDecision:
		return badge{"started", neutral} // and stays so if the run ended first
	case e.Kind == record.KindText || e.Kind == record.KindNote || e.Kind == record.KindChange:
		return badge{"info", neutral}
	}
	return badge{"ok", good}
}

// connections sums up the audit's connections and requests by host, method and outcome, denials first.
func connections(audit []record.Event) section {
	type key struct {
		host    string
		outcome badge
	}
	type traffic struct {
		key
		count          int
		sent, received int64
		reason         string
		isRequest      bool
	}
	var all []*traffic
	index := map[key]*traffic{}
	for _, e := range audit {
		if !isTraffic(e) {
			continue
		}
		k := key{strings.TrimSpace(e.Host + " " + e.Method), stepBadge(e)}
		if index[k] == nil {
			index[k] = &traffic{key: k, reason: e.Reason, isRequest: e.Method != ""}
			all = append(all, index[k])
		}
		index[k].count++
		index[k].sent += e.BytesSent
		index[k].received += e.BytesReceived
	}
	slices.SortStableFunc(all, func(a, b *traffic) int { return strings.Compare(a.outcome.Label, b.outcome.Label) })

	t := &table{Columns: []column{{Name: "Host", Short: true}, {Name: "Tries", Short: true}, {Name: "Outcome"}}}
	for _, c := range all {
		moved := units.BytesSize(float64(c.received)) + " received"
		if !c.isRequest { // what requests sent is counted for their connection
			moved = units.BytesSize(float64(c.sent)) + " sent, " + moved
		}
		t.Rows = append(t.Rows, row{c.outcome, []string{c.host, fmt.Sprintf("%d×", c.count), cmp.Or(c.reason, moved)}})
	}
	return section{Title: "Connections", Aside: t.shorten(), Table: t}
}
