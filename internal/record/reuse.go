package record

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

const (
	// PreviousDir holds the records of the run that used a directory before.
	PreviousDir = "previous"
	// expiredDir holds what is older still, for as long as the new run may be undone.
	expiredDir = ".sandboxrun-expired"
)

// recordNames is in the order in which records leave: first the result, so that it
// never stands beside part of its run, and last the audit, by which the rest is known.
var recordNames = []string{
	AttestationFile, ResultFile, BundleFile, PatchFile, MaskedPatchFile, PackFile, OriginFile, TranscriptFile, SessionFile,
	PolicyFile, GateVerificationFile, VerificationFile, AuditFile,
}

var bundleName = regexp.MustCompile(`^(commits|held-back)(-\d+)?\.bundle$`)

// contents is what a directory holds under the names of a run's records.
type contents struct {
	records []string
	// foreign is one of them that no run wrote, and other an entry with another name.
	foreign, other string
}

func readContents(dir string) (contents, error) {
	var c contents
	entries, err := os.ReadDir(dir)
	if err != nil {
		return c, err
	}
	var subdir string
	for _, entry := range entries {
		name := entry.Name()
		if !slices.Contains(recordNames, name) && !bundleName.MatchString(name) && !serviceLogName.MatchString(name) {
			c.other = name
			continue
		}
		c.records = append(c.records, name)
		if entry.IsDir() {
			subdir = name
		}
	}
	rank := func(name string) int {
		name = serviceLogName.ReplaceAllString(name, TranscriptFile)
		return slices.Index(recordNames, bundleName.ReplaceAllString(name, BundleFile))
	}
	slices.SortFunc(c.records, func(a, b string) int { return rank(a) - rank(b) })
	if c.foreign = subdir; c.foreign == "" {
		c.foreign = findForeign(dir, c.records)
	}
	return c, nil
}

// findForeign goes by the records that can be told from a user's file. A patch cannot, so it needs one of them beside it.
func findForeign(dir string, names []string) string {
	known := false
	for _, name := range names {
		isOurs := recognisers[name]
		path := filepath.Join(dir, name)
		if info, err := os.Lstat(path); isOurs == nil || err != nil || !info.Mode().IsRegular() {
			continue
		}
		if !isOurs(path) {
			return name
		}
		known = true
	}
	if known || len(names) == 0 {
		return ""
	}
	return names[0]
}

var recognisers = map[string]func(path string) bool{
	ResultFile:       func(path string) bool { return hasKeys(path, "version", "status", "changed_files", "denials") },
	VerificationFile: func(path string) bool { return hasKeys(path, "version", "verdict", "probes") },
	OriginFile:       func(path string) bool { return hasKeys(path, "version") },
	AuditFile: func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.Size() == 0 || hasKeys(path, "version", "time", "kind")
	},
}

// hasKeys looks at the first JSON value of a file.
func hasKeys(path string, keys ...string) bool {
	const limit = 256 << 20
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var object map[string]json.RawMessage
	if json.NewDecoder(io.LimitReader(bufio.NewReader(file), limit)).Decode(&object) != nil {
		return false
	}
	return !slices.ContainsFunc(keys, func(key string) bool { return object[key] == nil })
}

// didWork is false for the records of a refusal or a verification.
func (c contents) didWork() bool {
	has := func(name string) bool { return slices.Contains(c.records, name) }
	return has(PatchFile) || has(TranscriptFile) || has(AuditFile) && !has(ResultFile)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// IsBatch reports whether dir is a batch's directory, and not merely one with a user's summary.json.
func IsBatch(dir string) bool {
	summary := filepath.Join(dir, SummaryFile)
	return exists(filepath.Join(dir, BatchStateDir)) || hasKeys(summary, "version", "tasks", "total_cost_usd")
}

// IsRun reports whether dir holds the records of a run or a verification.
func IsRun(dir string) bool {
	c, err := readContents(dir)
	return err == nil && len(c.records) > 0 && c.foreign == ""
}

// CheckOneKind refuses a directory that holds both a run and a batch, since either could be meant.
func CheckOneKind(dir string) error {
	if IsBatch(dir) && IsRun(dir) {
		return fmt.Errorf("%s holds both a run and a batch: name %s or %s",
			dir, filepath.Join(dir, ResultFile), filepath.Join(dir, SummaryFile))
	}
	return nil
}

// CheckBatchDir refuses dir as a new batch's directory if it holds a run, or a user's file of one of the names given.
func CheckBatchDir(dir string, names ...string) error {
	if IsBatch(dir) {
		return nil
	}
	if IsRun(dir) {
		return fmt.Errorf("%s holds the records of a run: give the batch its own --out", dir)
	}
	for _, name := range names {
		if path := filepath.Join(dir, name); exists(path) {
			return fmt.Errorf("%s is in the way, and no batch made it: move it, or choose another --out", path)
		}
	}
	return nil
}

// setAside moves an earlier run's records to previous/. Those of a refusal do not displace a run that is there.
func (d *Dir) setAside() error {
	// A batch takes a task's result away before it starts the task again.
	isTask := exists(d.file(TaskFile)) && exists(d.file(ResultFile)) && IsBatch(filepath.Dir(d.Path))
	if isTask || IsBatch(d.Path) {
		return errors.New("it holds the records of a batch")
	}
	earlier, err := readContents(d.Path)
	switch {
	case err != nil || len(earlier.records) == 0:
		return err
	case earlier.foreign != "":
		return fmt.Errorf("its %s is no record of a run, and would be replaced", earlier.foreign)
	}
	to, err := d.makeRoom(earlier)
	if err != nil {
		return err
	}
	if err := d.mkdir(d.file(to)); err != nil {
		return err
	}
	for _, name := range earlier.records {
		if err := d.rename(name, filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

// makeRoom frees and returns the name of the directory for the earlier records.
func (d *Dir) makeRoom(earlier contents) (string, error) {
	info, err := os.Lstat(d.file(PreviousDir))
	if errors.Is(err, fs.ErrNotExist) {
		return PreviousDir, nil
	} else if err != nil {
		return "", err
	}
	older, err := readContents(d.file(PreviousDir))
	if err != nil || !info.IsDir() || older.foreign != "" || older.other != "" {
		return "", fmt.Errorf("its %s, where the earlier run's records would go, holds something else", PreviousDir)
	}
	if err := os.RemoveAll(d.file(expiredDir)); err != nil { // a killed run's
		return "", err
	}
	if older.didWork() && !earlier.didWork() {
		return expiredDir, nil
	}
	return PreviousDir, d.rename(PreviousDir, expiredDir)
}

func (d *Dir) rename(from, to string) error {
	if err := os.Rename(d.file(from), d.file(to)); err != nil {
		return err
	}
	d.undo = append(d.undo, func() error { return os.Rename(d.file(to), d.file(from)) })
	return nil
}

// mkdir makes a directory, and those above it, if there is none.
func (d *Dir) mkdir(path string) error {
	if exists(path) {
		return nil
	}
	if err := d.mkdir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); errors.Is(err, fs.ErrExist) {
		return nil // another run was quicker
	} else if err != nil {
		return err
	}
	d.removeOnUndo(path)
	return nil
}

func (d *Dir) removeOnUndo(dir string) {
	d.undo = append(d.undo, func() error {
		_ = os.Remove(dir) // it stays if another has put something there
		return nil
	})
}

// Undo takes the place of Close for a run that turned out to be a mistake of the
// user's: it leaves the directory as Create found it.
func (d *Dir) Undo() error {
	errs := []error{d.audit.close(), d.transcript.close()}
	own, err := readContents(d.Path)
	errs = append(errs, err)
	for _, name := range own.records {
		errs = append(errs, os.Remove(d.file(name)))
	}
	return errors.Join(append(errs, d.restore())...)
}

func (d *Dir) restore() error {
	defer d.lock.Close()
	for _, undo := range slices.Backward(d.undo) {
		if err := undo(); err != nil {
			return err
		}
	}
	d.undo = nil
	return nil
}
