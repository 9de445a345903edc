package batch

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/record"
)

// The output directory:
//
//	summary.json, summary.md, junit.xml
//	ID/              the task's latest attempt: a run's directory, and task.json
//	.batch/ID/N/     its earlier attempts, moved here whole
//	.batch/.setup/   a run's directory for each workdir's set-up
//	.batch/.lock
//
// task.json is written before an attempt starts and result.json, atomically,
// when it has ended. An attempt counts once both are there. No other write is
// needed, so there is no moment at which a kill loses an attempt that was paid for.
const (
	MarkdownFile = "summary.md"
	JUnitFile    = "junit.xml"

	stampFile = record.TaskFile
	stateDir  = record.BatchStateDir
)

// stamp is the content of task.json.
type stamp struct {
	Version int `json:"version"`
	// Digest is that of the task as it was when the attempt started.
	Digest  string `json:"digest"`
	Attempt int    `json:"attempt"`
	// Seed is the hash of the patch that the attempt started from.
	Seed string `json:"seed,omitempty"`
	// Started tells this attempt's audit from one that an earlier attempt has left in its place.
	Started time.Time `json:"started_at,omitzero"`
	// Before is what earlier attempts have used, lost ones included.
	Before spent `json:"before,omitzero"`
}

type spent struct {
	CostUSD       float64      `json:"cost_usd"`
	CostEstimated bool         `json:"cost_estimated,omitempty"`
	Turns         int          `json:"turns"`
	Usage         record.Usage `json:"usage"`
	DurationMS    int64        `json:"duration_ms"`
}

// attempt is a run's directory, read back.
type attempt struct {
	stamp
	dir    string
	result *record.Result // nil if it did not end
}

// total is what the task has used, up to and including this attempt.
func (a *attempt) total() spent {
	if a == nil {
		return spent{}
	}
	total := a.Before
	if r := a.result; r != nil {
		total.CostUSD += r.TotalCostUSD
		total.CostEstimated = total.CostEstimated || r.CostEstimated
		total.Turns += r.NumTurns
		total.DurationMS += r.DurationMS
		total.Usage.Add(r.Usage)
	}
	return total
}

func (a *attempt) patch() string { return filepath.Join(a.dir, record.PatchFile) }

// patchHash is "" for an attempt that changed nothing.
func (a *attempt) patchHash() string {
	f, err := os.Open(a.patch())
	if err != nil {
		return ""
	}
	defer f.Close()
	hash := sha256.New()
	if size, _ := io.Copy(hash, f); size == 0 {
		return ""
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}

type store struct {
	dir  string
	lock *disk.Lock
}

func openStore(dir string) (*store, error) {
	if err := record.CheckBatchDir(dir, record.SummaryFile, MarkdownFile, JUnitFile); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(filepath.Join(dir, stateDir), 0o755)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make the batch's directory (choose another with --out): %w", err)
	}
	lock, err := disk.TryLock(filepath.Join(dir, record.BatchLockFile))
	if errors.Is(err, disk.ErrLocked) {
		return nil, fmt.Errorf("another batch is using %s: wait for it, or give this one its own --out", dir)
	} else if err != nil {
		return nil, fmt.Errorf("cannot lock %s (choose another directory with --out): %w", dir, err)
	}
	return &store{dir, lock}, nil
}

// removeReports keeps an earlier invocation's reports from passing for those of one that is killed.
func (s *store) removeReports() error {
	return errors.Join(removeFile(filepath.Join(s.dir, MarkdownFile)), removeFile(filepath.Join(s.dir, JUnitFile)))
}

func (s *store) runDir(id string) string { return filepath.Join(s.dir, id) }

func (s *store) archive(id string, n int) string {
	return filepath.Join(s.dir, stateDir, id, strconv.Itoa(n))
}

// readAttempt returns nil unless dir holds an attempt at the task with this digest.
func readAttempt(dir string, digest digest) *attempt {
	a := &attempt{dir: dir}
	data, err := os.ReadFile(filepath.Join(dir, stampFile))
	if err != nil || json.Unmarshal(data, &a.stamp) != nil || a.Version != record.Version || !digest.is(a.Digest) {
		return nil
	}
	if result, err := record.ReadResult(dir); err == nil && result.Status != "" {
		if _, err := os.Stat(a.patch()); err == nil || len(result.ChangedFiles) == 0 {
			a.result = result
		}
	}
	if a.result == nil {
		a.countFromAudit()
	}
	return a
}

// countFromAudit recovers what an attempt had used when its runner was killed.
func (a *attempt) countFromAudit() {
	events, _ := record.ReadAudit(a.dir) // an attempt with no audit has asked the model nothing
	for _, e := range events {
		if e.Kind != record.KindModelRequest || e.Usage.Total() == 0 || e.Time.Before(a.Started) {
			continue
		}
		usd, _ := gateway.Price(e.Model, e.Usage)
		a.Before.CostUSD += usd
		a.Before.CostEstimated = true
		a.Before.Turns++
		a.Before.Usage.Add(e.Usage)
	}
}

// history is what the directory holds of a task as it is now.
type history struct {
	// latest is the last attempt that started, and judged the last that ran to its end. Either may be nil.
	latest, judged *attempt
}

func (s *store) history(id string, digest digest) history {
	h := history{latest: readAttempt(s.runDir(id), digest)}
	if h.latest != nil && conclusive(h.latest.result) {
		return history{h.latest, h.latest}
	}
	for n := 1; ; n++ {
		earlier := readAttempt(s.archive(id, n), digest)
		if earlier == nil || earlier.result == nil {
			break
		}
		h.judged = earlier
	}
	if h.latest == nil {
		h.latest = h.judged
	}
	return h
}

// stamped reports whether an attempt has started in the task's directory.
func (s *store) stamped(id string) bool {
	_, err := os.Stat(filepath.Join(s.runDir(id), stampFile))
	return err == nil
}

// checkOurs refuses a task's directory that no batch made: it would be written to, and moved.
func (s *store) checkOurs(id string) error {
	if s.stamped(id) {
		return nil
	}
	dir := s.runDir(id)
	entries, err := os.ReadDir(dir)
	foreign := func(entry fs.DirEntry) bool {
		// A write that was cut short leaves ".task.json" and a number.
		return entry.Name() != record.ResultFile && !strings.HasPrefix(entry.Name(), "."+stampFile)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) || slices.ContainsFunc(entries, foreign) {
		return fmt.Errorf("%s is in the way of the task %s, and no batch made it: move it, or choose another --out", dir, id)
	}
	return nil
}

// begin makes the task's directory ready for the attempt after h.judged, and moves that one to the archive.
func (s *store) begin(id string, digest digest, h history) (*attempt, error) {
	next := &attempt{dir: s.runDir(id)}
	next.stamp = stamp{Version: record.Version, Digest: digest.work, Attempt: 1, Started: time.Now().UTC(), Before: h.latest.total()}
	var err error
	if h.judged == nil {
		err = os.RemoveAll(filepath.Dir(s.archive(id, 1)))
	} else {
		next.Attempt = h.judged.Attempt + 1
		next.Seed = h.judged.patchHash()
		err = h.judged.moveTo(s.archive(id, h.judged.Attempt))
	}
	if err != nil {
		return nil, err
	}
	// The old result goes before the new stamp comes, or it would pass for this attempt's.
	if err := next.void(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(next.dir, 0o755); err != nil {
		return nil, err
	}
	return next, writeJSON(filepath.Join(next.dir, stampFile), next.stamp)
}

func (a *attempt) moveTo(dir string) error {
	if a.dir == dir {
		return nil
	}
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(filepath.Dir(dir), 0o755)); err != nil {
		return err
	}
	if err := os.Rename(a.dir, dir); err != nil {
		return err
	}
	a.dir = dir
	return nil
}

// void makes the attempt one that did not end.
func (a *attempt) void() error { return removeFile(filepath.Join(a.dir, record.ResultFile)) }

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func writeJSON[T stamp | *record.Summary](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, append(data, '\n'), 0o644, renameio.WithTempDir(filepath.Dir(path)))
}
