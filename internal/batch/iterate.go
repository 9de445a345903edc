package batch

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run"
)

// maxRepeats is how often a task or a set-up is made again because a cluster lost its sandbox.
const maxRepeats = 3

// stopsBatch reports whether the other tasks are likely to end as this run did.
func stopsBatch(r *record.Result) bool {
	switch r.Status {
	case record.Refused:
		return true
	case record.Timeout:
		return r.APIUnavailable
	case record.APIError:
		// The gateway waits out a 429, so one that ends a run is a cap that waiting does not lift.
		rejections := []int{http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden, http.StatusTooManyRequests}
		return r.APIUnavailable || slices.Contains(rejections, r.APIStatus)
	}
	return false
}

// conclusive reports whether a run says anything about its task. One that does
// not uses up no attempt, and is made again when the batch is resumed.
func conclusive(r *record.Result) bool {
	return r != nil && !stopsBatch(r) && r.Status != record.Interrupted && r.Status != record.SetupFailed
}

// stuck reports whether a repeated attempt failed and changed nothing.
func (a *attempt) stuck() bool {
	return a.result.Status == record.GateFailed && a.Attempt > 1 && a.patchHash() == a.Seed
}

// finished reports whether the task has had its last attempt.
func (h history) finished(t *Task) bool {
	a := h.judged
	return a != nil && a == h.latest && (a.result.Status != record.GateFailed || a.Attempt >= t.Attempts || a.stuck())
}

// row is the task's line in the summary.
func (h history) row(t *Task) record.Task {
	total := h.latest.total()
	row := record.Task{
		ID: t.ID, Workdir: t.Workdir, Status: record.NotStarted,
		NumTurns: total.Turns, Usage: total.Usage, DurationMS: total.DurationMS,
		TotalCostUSD: total.CostUSD, CostEstimated: total.CostEstimated,
	}
	a := h.latest
	if a == nil {
		return row
	}
	row.Attempts = a.Attempt
	if a.result == nil {
		row.Status = record.Interrupted
		row.Reason = "the attempt left no result"
		return row
	}
	row.Status = a.result.Status
	row.Reason = a.result.Reason
	row.FilesChanged = len(a.result.ChangedFiles)
	switch {
	case row.Status == record.Interrupted && !run.Disrupted(a.result):
		row.Reason = "the batch stopped during this attempt" // not always by a signal
	case row.Status == record.Timeout && a.result.APIUnavailable:
		row.Reason = "its time went in waiting for the API's rate limit"
	case a.Attempt < t.Attempts && a.stuck():
		row.Reason += ", and the last attempt changed nothing"
	}
	// The whole reason is in the task's result.json.
	row.Reason = fmt.Sprintf("%.500s", row.Reason)
	return row
}

// prompt tells the agent of a repeated attempt what failed. Its conversation is new.
func prompt(t *Task, previous *attempt) string {
	if previous == nil {
		return t.Prompt
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n\nThis is attempt %d of %d. ", t.Prompt, previous.Attempt+1, t.Attempts)
	if files := previous.result.ChangedFiles; len(files) > 0 {
		fmt.Fprintf(&b, "The edits so far are still in the working directory: %.2000s. ", strings.Join(files, ", "))
	}
	if gate := previous.result.Gate; gate != nil {
		fmt.Fprintf(&b, "After the last attempt, `%s` failed with exit code %d. Its output ended:\n\n%s",
			gate.Command, gate.ExitCode, gate.Output)
		if gate.Cause != "" {
			fmt.Fprintf(&b, "\n\nThat was in a new sandbox, which gets only the edits that git does not ignore; %s.", gate.Cause)
		}
	} else {
		fmt.Fprintf(&b, "The last attempt failed: %s", previous.result.Reason)
	}
	return strings.ToValidUTF8(b.String(), "?")
}
