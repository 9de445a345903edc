package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

// Load reads the records at paths. A path is the directory of a run or a
// batch, or a file that holds a verification. The shards of a batch become one record.
func Load(paths ...string) ([]Record, error) {
	var records []Record
	var shards []shard
	for _, path := range paths {
		r, err := load(path)
		if err != nil {
			return nil, err
		}
		if b, ok := r.(batch); ok && b.Shard.Count > 0 {
			shards = append(shards, shard{b.Summary, strings.TrimSuffix(path, "/"+record.SummaryFile)})
		} else {
			records = append(records, r)
		}
	}
	if len(shards) == 0 {
		return records, nil
	}
	merged, err := merge(shards)
	return append(records, merged), err
}

func load(path string) (Record, error) {
	dir := filepath.Dir(path)
	name := filepath.Base(path)
	info, err := os.Stat(path)
	switch {
	case name == record.SummaryFile && err == nil:
		return readBatch(dir)
	case name == record.ResultFile && err == nil:
		return readRun(dir)
	case name == record.SummaryFile, name == record.ResultFile:
		return load(dir)
	case err != nil:
		return nil, fmt.Errorf("%w: name the directory of a run or a batch", err)
	case !info.IsDir():
		v, err := readVerification(path)
		return verification{v}, err
	}
	if err := record.CheckOneKind(path); err != nil {
		return nil, err
	}
	switch {
	case holds(path, record.SummaryFile) && !record.IsRun(path):
		return readBatch(path)
	case holds(path, record.ResultFile):
		return readRun(path)
	case holds(path, record.AuditFile):
		// Its verification alone would pass for the report of a run that went well.
		return nil, fmt.Errorf("%s has no %s: the run is still going, or was killed", path, record.ResultFile)
	case holds(path, record.VerificationFile):
		return load(filepath.Join(path, record.VerificationFile))
	}
	return nil, fmt.Errorf("%s holds no run, batch or verification: name the directory given as --out", path)
}

func holds(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

func readBatch(dir string) (Record, error) {
	summary, err := record.ReadSummary(dir)
	if err != nil {
		return nil, err
	}
	b := newBatch(dir, summary)
	return b, b.checkSuccesses()
}

func readRun(dir string) (r run, err error) {
	if r.dir, err = filepath.Abs(dir); err != nil {
		return r, err
	}
	if r.Result, err = record.ReadResult(dir); err != nil {
		return r, err
	}
	if r.audit, err = record.ReadAudit(dir); damaged(err) {
		return r, err
	}
	if r.verification, err = readVerification(filepath.Join(dir, record.VerificationFile)); damaged(err) {
		return r, err
	}
	if r.patch, r.patchCut, err = readPatch(dir); damaged(err) {
		return r, err
	}
	if r.policy, _, err = readStart(dir, record.PolicyFile); damaged(err) {
		return r, err
	}
	if what := r.contradiction(); what != "" {
		return r, fmt.Errorf("%s %w: %s", filepath.Join(dir, record.ResultFile), ErrAltered, what)
	}
	return r, nil
}

// damaged tells a file that cannot be read from one that the run never got to write.
func damaged(err error) bool { return err != nil && !errors.Is(err, fs.ErrNotExist) }

func readVerification(path string) (*verify.Report, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	// An editor or a shell's redirection may have put a byte order mark first.
	var r verify.Report
	text := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	if err := json.NewDecoder(text).Decode(&r); err != nil {
		return nil, fmt.Errorf("%s is damaged, or is not the output of 'verify --format json': %w", path, err)
	}
	if r.Version > record.Version {
		return nil, fmt.Errorf("%s has version %d: read it with a newer sandboxrun", path, r.Version)
	}
	if r.Version < 1 || r.Verdict == "" {
		return nil, fmt.Errorf("%s is not a verification: it lacks a version or a verdict", path)
	}
	claimed := r.Verdict
	if r.Add(); r.Verdict != claimed {
		return nil, fmt.Errorf("%s was altered: its verdict is %q, but its probes give %q", path, claimed, r.Verdict)
	}
	return &r, nil
}

// readPatch reads the start of a run's patch, or of its masked copy.
func readPatch(dir string) (patch string, cut bool, err error) {
	if holds(dir, record.MaskedPatchFile) {
		return readStart(dir, record.MaskedPatchFile)
	}
	return readStart(dir, record.PatchFile)
}

// readStart reads as much of a record as a page shows. The directory may be a downloaded
// artifact, in which a symlink must not put one of the reader's own files on the page.
func readStart(dir, name string) (start string, cut bool, err error) {
	file, err := os.OpenInRoot(dir, name)
	if err != nil {
		return "", false, fmt.Errorf("cannot read %s in %s: %w", name, dir, err)
	}
	defer file.Close()

	data, err := io.ReadAll(io.LimitReader(file, maxPatch+1))
	start = string(data)
	if cut = len(start) > maxPatch; cut {
		start = start[:strings.LastIndexByte(start, '\n')+1]
	}
	return start, cut, err
}
