package record

import (
	"os"
	"path"
)

// List names the records in the directory of a run, a verification or a batch,
// with those of the batch's tasks. Renderings, earlier runs and other files are left out.
func List(dir string) ([]string, error) {
	own, err := readContents(dir)
	if err != nil || !IsBatch(dir) {
		return own.records, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	names := own.records
	for _, entry := range entries {
		if entry.Name() == SummaryFile {
			names = append(names, SummaryFile)
		} else if entry.IsDir() && entry.Name() != BatchStateDir {
			task, err := readContents(path.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			if exists(path.Join(dir, entry.Name(), TaskFile)) { // a resumed batch takes from it what was done, and at what cost
				task.records = append(task.records, TaskFile)
			}
			for _, name := range task.records {
				names = append(names, path.Join(entry.Name(), name))
			}
		}
	}
	return names, nil
}
