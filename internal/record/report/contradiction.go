package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

// contradiction says where a result departs from the run's other records, or is
// "". It catches a careless edit. Only a signature catches a thorough one.
func (r run) contradiction() string {
	if what := r.auditContradiction(); what != "" || r.Status != record.Success {
		return what
	}
	var stored struct {
		Hooks struct{ Gate struct{ Run string } }
	}
	_ = json.Unmarshal([]byte(r.policy), &stored) // earlier releases kept none
	switch {
	case r.Gate != nil && (!r.Gate.Passed || r.Gate.ExitCode != 0):
		return "it says success, but its gate failed"
	case r.Gate == nil && stored.Hooks.Gate.Run != "" && len(r.events(record.KindModelRequest)) > 0:
		return "it says success, but the policy's gate never ran"
	case r.ExitCode != nil && *r.ExitCode != 0:
		return "it says success, but the command failed"
	case r.Reason != "":
		return "it says success, but gives a reason for failing"
	case r.verification != nil && r.verification.Verdict != verify.Pass:
		return "it says success, but isolation was not proved"
	}
	return ""
}

func (r run) auditContradiction() string {
	if len(r.audit) == 0 || r.audit[len(r.audit)-1].EndsLog() {
		return ""
	}
	gates := r.events(record.KindGate)
	lastGatePassed := len(gates) > 0 && !gates[len(gates)-1].Failed
	failed := func(e record.Event) bool { return e.Failed }
	switch {
	case r.Gate != nil && r.Gate.Passed && !lastGatePassed:
		return "it says that the gate passed, but the audit does not"
	case r.Status == record.Success && len(gates) > 0 && !lastGatePassed:
		return "it says success, but in the audit the last gate failed"
	case r.Status == record.Success && slices.ContainsFunc(r.events(record.KindSetup), failed):
		return "it says success, but in the audit the set-up failed"
	case len(r.events(record.KindChange)) > len(r.ChangedFiles):
		return "the audit has more changed files"
	}
	return ""
}

func (r run) events(kind record.Kind) []record.Event {
	return slices.DeleteFunc(slices.Clone(r.audit), func(e record.Event) bool { return e.Kind != kind })
}

// checkSuccesses holds each task that a summary calls a success to its own records, if they came along.
func (b batch) checkSuccesses() error {
	for _, task := range b.Tasks {
		if task.Status != record.Success {
			continue
		}
		r, err := readRun(b.dirs[task.ID])
		if errors.Is(err, ErrAltered) {
			return err
		}
		if !errors.Is(err, fs.ErrNotExist) && r.Result != nil && r.Status != record.Success {
			return fmt.Errorf("%s %w: it calls %s a success, but that task's result is %s",
				record.SummaryFile, ErrAltered, task.ID, r.Status)
		}
	}
	return nil
}

// ErrAltered marks a success that the other records contradict.
var ErrAltered = errors.New("was altered")

// Signed returns r with a line that says who signed it.
func Signed(r Record, signer string) Record { return signed{r, signer} }

type signed struct {
	Record
	signer string
}

func (s signed) page() page {
	p := s.Record.page()
	p.Sections = slices.Insert(p.Sections, 0, section{Title: "Signature", Facts: []fact{{"Signed by", s.signer}}})
	return p
}
