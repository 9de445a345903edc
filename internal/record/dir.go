package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// The files of a run's directory.
const (
	ResultFile       = "result.json"
	VerificationFile = "verification.json"
	AuditFile        = "audit.jsonl"
	TranscriptFile   = "transcript.jsonl"
	PatchFile        = "changes.patch"
	BundleFile       = "commits.bundle"
	SessionFile      = "session.jsonl"
	PolicyFile       = "policy.json"
)

const fileMode = 0o644

// Dir is the directory of a run in progress. It is safe for concurrent use.
type Dir struct {
	// Path is absolute.
	Path string

	lock       *disk.Lock
	redact     atomic.Pointer[func(string) string]
	audit      lineLog
	transcript lineLog
}

// Create makes out the directory of a new run, or makes one under the user's
// state directory if out is empty. An earlier run's records are removed, so
// that none passes for this run's; other files stay.
func Create(out string) (*Dir, error) {
	path, err := makeDir(out)
	if err != nil {
		return nil, fmt.Errorf("cannot make the run's directory (choose another with --out): %w", err)
	}
	d := &Dir{
		Path:       path,
		audit:      lineLog{path: filepath.Join(path, AuditFile), limit: maxLog},
		transcript: lineLog{path: filepath.Join(path, TranscriptFile), limit: maxLog},
	}
	// Some network file systems cannot lock a directory; only a lock that is held is an obstacle.
	if d.lock, err = disk.TryLock(path); errors.Is(err, disk.ErrLocked) {
		return nil, fmt.Errorf("another run is writing to %s: give each run its own --out", path)
	}
	if err := d.reset(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot use %s as the run's directory: %w", path, err), d.lock.Close())
	}
	return d, nil
}

func makeDir(out string) (string, error) {
	if out == "" {
		runs, err := disk.StateDir("runs")
		if err != nil {
			return "", err
		}
		return os.MkdirTemp(runs, time.Now().UTC().Format("20060102-150405-"))
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return "", err
	}
	return filepath.Abs(out)
}

func (d *Dir) reset() error {
	for _, name := range []string{
		ResultFile, VerificationFile, AuditFile, TranscriptFile, PatchFile, BundleFile, SessionFile, PolicyFile,
	} {
		if err := os.Remove(filepath.Join(d.Path, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	d.audit.open()
	return d.audit.err
}

// SetRedact sets the function that each text of the audit passes through.
func (d *Dir) SetRedact(redact func(string) string) { d.redact.Store(&redact) }

// Redact applies the function given to SetRedact, if any.
func (d *Dir) Redact(text string) string {
	if redact := d.redact.Load(); redact != nil && *redact != nil {
		return (*redact)(text)
	}
	return text
}

// Audit redacts e and adds it to audit.jsonl. Close reports a failed write.
func (d *Dir) Audit(e Event) {
	e.Version = Version
	if e.Time.IsZero() {
		e.Time = time.Now().UTC()
	}
	if line, err := encode(e.Redacted(d.Redact), ""); err == nil {
		d.audit.add(bytes.TrimSuffix(line, []byte("\n")))
	}
}

// Transcript adds one message of the CLI, already redacted and without its
// newline, to transcript.jsonl. Close reports a failed write.
func (d *Dir) Transcript(message []byte) { d.transcript.add(message) }

// WriteFile writes a file of the run. A reader sees all of it or none.
func (d *Dir) WriteFile(name string, data []byte) error {
	return renameio.WriteFile(filepath.Join(d.Path, name), data, fileMode, renameio.WithTempDir(d.Path))
}

// WriteResult writes result.json.
func (d *Dir) WriteResult(r *Result) error {
	data, err := r.Encode()
	if err != nil {
		return err
	}
	return d.WriteFile(ResultFile, data)
}

// Close ends the logs and reports the first write to each that failed.
// WriteFile and WriteResult still work afterwards.
func (d *Dir) Close() error {
	return errors.Join(d.audit.close(), d.transcript.close(), d.lock.Close())
}

// Encode gives r as result.json holds it: with its version, and with [] for an empty list.
func (r *Result) Encode() ([]byte, error) {
	r.Version = Version
	if r.Denials == nil {
		r.Denials = []Denial{}
	}
	if r.ChangedFiles == nil {
		r.ChangedFiles = []string{}
	}
	return encode(r, "  ")
}

func encode[T Event | *Result](value T, indent string) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // people grep these files for commands such as `a && b`
	encoder.SetIndent("", indent)
	err := encoder.Encode(value)
	return out.Bytes(), err
}
