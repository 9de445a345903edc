package patch

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// stagingPrefix starts the name of a directory at the top of the target:
//
//	new-N     the file of step N, until it has its place
//	old/PATH  what was at PATH
//	dir-N     a directory without files that was in the place of step N
const stagingPrefix = ".sandboxrun-apply-"

// CrashPoint is called after each write that a kill could follow. Tests replace it.
var CrashPoint = func() {}

// A journal says what an apply is about to do, so that the next one can undo it
// or, once it is Done, finish it. It has the name of its staging directory, but
// lies in our state: in the target a sandbox could forge one, and so have us
// move its files onto protected paths.
type journal struct {
	Dir     string
	Steps   []step
	NewDirs []string
	// Modes are restored at the end.
	Modes []Mode
	Done  bool

	root              *os.Root
	journals, staging string
}

type step struct {
	Path    string
	Deletes bool
	New     stamp
}

// A stamp tells whether a file has been changed. A rename keeps it.
type stamp struct {
	Size, Mtime int64
	Mode        fs.FileMode
}

func stampOf(info fs.FileInfo) stamp {
	return stamp{info.Size(), info.ModTime().UnixNano(), info.Mode()}
}

func (j *journal) newFile(i int) string       { return fmt.Sprintf("%s/new-%d", j.staging, i) }
func (j *journal) oldDir(i int) string        { return fmt.Sprintf("%s/dir-%d", j.staging, i) }
func (j *journal) oldFile(name string) string { return j.staging + "/old/" + name }
func (j *journal) file() string               { return filepath.Join(j.journals, j.staging) }

func (j *journal) rename(from, to string) error {
	defer CrashPoint()
	return j.root.Rename(from, to)
}

// store has to outlast the process, not the machine, so there is no fsync.
func (j *journal) store() error {
	if j.journals == "" {
		return nil
	}
	defer CrashPoint()
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(j); err != nil {
		return err
	}
	if err := os.WriteFile(j.file()+".new", data.Bytes(), 0o600); err != nil {
		return fmt.Errorf("write the journal: %w", err)
	}
	return os.Rename(j.file()+".new", j.file())
}

func (j *journal) remove() error {
	if j.journals == "" {
		return nil
	}
	return errors.Join(os.RemoveAll(j.file()+".new"), os.RemoveAll(j.file()))
}

// finish tidies up after the last step. Like undo, it can be done again from any point.
func (j *journal) finish() error {
	// Like git, remove the directories that have been left empty.
	for _, s := range j.Steps {
		for dir := path.Dir(s.Path); s.Deletes && dir != "."; dir = path.Dir(dir) {
			if isDir(j.root, dir) && j.root.Remove(dir) != nil {
				break
			}
		}
	}
	CrashPoint()
	if _, err := restoreModes(j.root, j.Modes); err != nil {
		return err
	}
	return j.discard()
}

// discard first forgets the steps, since without the staging directory they would look done.
func (j *journal) discard() error {
	j.Steps = nil
	j.NewDirs = nil
	j.Modes = nil
	_ = j.store() // on a full disk, removing is what makes room
	if err := j.root.RemoveAll(j.staging); err != nil {
		return err
	}
	CrashPoint()
	return j.remove()
}

// undo puts the old files back, but never over one that somebody has written
// since. It is then not whole, and the staging directory stays.
func (j *journal) undo() (whole bool, err error) {
	for i, s := range j.Steps {
		info, _ := lstat(j.root, s.Path) // what cannot be seen is in the way later
		if !s.Deletes && info != nil && stampOf(info) == s.New && !exists(j.root, j.newFile(i)) {
			if err := j.rename(s.Path, j.newFile(i)); err != nil {
				return false, err
			}
		}
	}
	for _, dir := range slices.Backward(j.NewDirs) {
		if isDir(j.root, dir) {
			_ = j.root.Remove(dir) // it may hold somebody's new file
		}
	}
	for i, s := range j.Steps {
		if _, err := j.putBack(j.oldDir(i), s.Path); err != nil {
			return false, err
		}
	}
	whole = true
	for _, s := range j.Steps {
		if isDir(j.root, j.oldFile(s.Path)) { // it only holds other old files
			continue
		}
		back, err := j.putBack(j.oldFile(s.Path), s.Path)
		if err != nil {
			return false, err
		}
		whole = whole && back
	}
	if !whole {
		return false, j.remove()
	}
	return true, j.discard()
}

// putBack reports whether nothing is left at aside.
func (j *journal) putBack(aside, name string) (bool, error) {
	if info, err := lstat(j.root, aside); err != nil || info == nil {
		return true, err
	}
	if exists(j.root, name) || !isDir(j.root, path.Dir(name)) {
		return false, nil
	}
	return true, j.rename(aside, name)
}

// Unfinished returns the staging directories in dir: those of an apply that is going on, or was killed.
func Unfinished(dir string) []string {
	found, _ := fs.Glob(os.DirFS(dir), stagingPrefix+"*") // the pattern is sound
	return found
}

// Recover undoes or finishes what a killed apply left in root, and returns what
// the user should know of that. The caller keeps other applies out.
func Recover(root *os.Root, journals string) (warnings []string, err error) {
	for _, name := range Unfinished(journals) {
		j := &journal{root: root, journals: journals, staging: strings.TrimSuffix(name, ".new")}
		data, err := os.ReadFile(filepath.Join(journals, name))
		if name != j.staging || err != nil || gob.NewDecoder(bytes.NewReader(data)).Decode(j) != nil {
			continue
		}
		// The staging directory goes along if the target is renamed.
		if j.Dir != root.Name() && !isDir(root, j.staging) {
			continue
		}
		warning, err := j.recover()
		if err != nil {
			return warnings, fmt.Errorf("an earlier apply was killed, and its files are still in %s: %w",
				filepath.Join(root.Name(), j.staging), err)
		}
		warnings = append(warnings, fmt.Sprintf("an earlier apply in %s was killed: %s", root.Name(), warning))
	}
	for _, staging := range Unfinished(root.Name()) {
		warnings = append(warnings, leftBehind(root, staging))
	}
	return warnings, nil
}

func (j *journal) recover() (string, error) {
	switch {
	case j.Done:
		return "it had changed all its files, and has now been finished", j.finish()
	case len(j.Steps) > 0 && !isDir(j.root, j.staging):
		return "it cannot be undone, since " + j.staging + " has been removed", j.remove()
	}
	_, err := j.undo()
	return "what it had changed has been undone", err
}

func leftBehind(root *os.Root, staging string) string {
	return fmt.Sprintf("%s holds files that an unfinished apply moved aside, and that could not be put back: "+
		"take those that you need, and remove it", filepath.Join(root.Name(), staging))
}
