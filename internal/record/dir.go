package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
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
	MaskedPatchFile  = "changes.masked.patch"
	PackFile         = "changes.pack"
	OriginFile       = "changes.json"
	BundleFile       = "commits.bundle"
	SessionFile      = "session.jsonl"
	PolicyFile       = "policy.json"
	AttestationFile  = "attestation.json"
)

// GateVerificationFile holds the probes of a fresh gate's sandbox.
const GateVerificationFile = "gate-verification.json"

const fileMode = 0o644

// Dir is the directory of a run in progress. It is safe for concurrent use.
type Dir struct {
	// Path is absolute.
	Path string

	lock *disk.Lock
	// undo takes back, from its end, what Create did.
	undo       []func() error
	redact     atomic.Pointer[func(string) string]
	audit      lineLog
	transcript lineLog
}

// Create makes out the directory of a new run, or makes one under the user's
// state directory if out is empty. An earlier run's records move to previous/,
// so that none passes for this run's; other files stay. After an error all is as it was.
func Create(out string) (*Dir, error) {
	d := &Dir{}
	if err := d.make(out); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot make the run's directory (choose another with --out): %w", err), d.restore())
	}
	// Some network file systems cannot lock a directory; only a lock that is held is an obstacle.
	var err error
	if d.lock, err = disk.TryLock(d.Path); errors.Is(err, disk.ErrLocked) {
		return nil, fmt.Errorf("another run is writing to %s: give each run its own --out", d.Path)
	}
	d.audit = lineLog{path: d.file(AuditFile), limit: maxLog}
	d.transcript = lineLog{path: d.file(TranscriptFile), limit: maxLog}
	if err = d.setAside(); err == nil {
		d.audit.open()
		err = d.audit.err
	}
	if err != nil {
		err = fmt.Errorf("cannot use %s as the run's directory (choose another with --out): %w", d.Path, err)
		return nil, errors.Join(err, d.restore())
	}
	return d, nil
}

func (d *Dir) make(out string) (err error) {
	if out != "" {
		if d.Path, err = filepath.Abs(out); err != nil {
			return err
		}
		if err := d.mkdir(d.Path); err != nil {
			return err
		}
		_, err = os.Stat(d.Path + "/") // it may be a file, or a link to nothing
		return err
	}
	runs, err := disk.StateDir("runs")
	if err != nil {
		return err
	}
	d.Path, err = os.MkdirTemp(runs, time.Now().UTC().Format("20060102-150405-"))
	d.removeOnUndo(d.Path)
	return err
}

func (d *Dir) file(name string) string { return filepath.Join(d.Path, name) }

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
	return renameio.WriteFile(d.file(name), data, fileMode, renameio.WithTempDir(d.Path))
}

// WriteResult writes result.json. A report needs that file, so the masked
// patch that it must show is written first, and r gets a warning.
func (d *Dir) WriteResult(r *Result) error {
	masked, err := d.maskPatch()
	if err != nil {
		return fmt.Errorf("write %s: %w", MaskedPatchFile, err)
	}
	if masked {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s holds a secret, or text that hooks.redact masks, and so does %s: "+
			"reports show %s, which cannot be applied", PatchFile, PackFile, MaskedPatchFile))
	}
	data, err := r.Encode()
	if err != nil {
		return err
	}
	return d.WriteFile(ResultFile, data)
}

// Close ends the logs and reports the first write to each that failed.
// WriteFile and WriteResult still work afterwards.
func (d *Dir) Close() error {
	return errors.Join(d.audit.close(), d.transcript.close(), os.RemoveAll(d.file(expiredDir)), d.lock.Close())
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
