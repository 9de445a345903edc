package report

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// maxNotStarted keeps the rest of a large batch from burying why it stopped.
const maxNotStarted = 20

// Batch returns the record of the batch, or the one shard, that is in dir.
func Batch(dir string, s *record.Summary) Record { return newBatch(dir, s) }

func newBatch(dir string, s *record.Summary) batch {
	b := batch{Summary: s, name: filepath.Base(dir), dirs: map[string]string{}}
	if s.Shard.Count > 0 {
		b.name += fmt.Sprintf(" (shard %d/%d)", s.Shard.Index, s.Shard.Count)
	}
	for _, task := range s.Tasks {
		b.dirs[task.ID] = filepath.Join(dir, task.ID)
	}
	return b
}

type batch struct {
	*record.Summary
	name string
	dirs map[string]string // the directory of each task's run, by id
	gaps []string          // what a merge did not find
}

func (b batch) MarshalJSON() ([]byte, error) { return json.Marshal(b.Summary) }

func (b batch) page() page {
	all := len(b.Tasks)
	succeeded := b.Count(record.Success)
	unfinished := b.Count(record.Interrupted) + b.Count(record.NotStarted) + b.Count(record.Running) + b.Count(missing)
	p := page{Kind: "Batch", Name: b.name, Children: b.runs}
	p.Headline = fmt.Sprintf("%d of %s succeeded.", succeeded, Count(all, "task"))
	switch {
	case succeeded+unfinished < all:
		p.Badge = badge{"failed", bad}
	case unfinished > 0:
		p.Badge = badge{"incomplete", doubt}
	default:
		p.Badge = statusBadge(record.Success)
	}
	p.Figures = []fact{
		{"Succeeded", fmt.Sprint(succeeded)},
		{"Failed", fmt.Sprint(all - succeeded - unfinished)},
		{"Unfinished", fmt.Sprint(unfinished)},
		{"Cost", cost(b.TotalCostUSD, b.CostEstimated)},
		{"Time", duration(milliseconds(float64(b.DurationMS)))},
	}
	p.add(section{Title: "Stopped early", Text: b.Stopped})
	p.add(section{Title: "Missing", List: b.gaps})
	p.add(b.table())
	return p
}

// failuresFirst returns the tasks that failed, then the unfinished, then the rest.
func (b batch) failuresFirst() []record.Task {
	rank := map[record.Status]int{record.Interrupted: 1, missing: 1, record.NotStarted: 1, record.Running: 1, record.Success: 2}
	return slices.SortedStableFunc(slices.Values(b.Tasks), func(x, y record.Task) int {
		return rank[x.Status] - rank[y.Status]
	})
}

func (b batch) table() section {
	t := &table{Headed: true, Columns: []column{
		{Name: "Task", Short: true}, {Name: "Attempts", Short: true}, {Name: "Files", Short: true},
		{Name: "Cost", Short: true}, {Name: "Time", Short: true}, {Name: "Reason"},
	}}
	waiting := 0
	for _, task := range b.failuresFirst() {
		if task.Status == record.NotStarted {
			if waiting++; waiting > maxNotStarted {
				continue
			}
		}
		cells := []string{task.ID, "", "", "", "", firstLine(task.Reason)}
		if task.Attempts > 0 {
			cells[1], cells[2] = fmt.Sprint(task.Attempts), fmt.Sprint(task.FilesChanged)
			cells[3] = cost(task.TotalCostUSD, task.CostEstimated)
			cells[4] = duration(milliseconds(float64(task.DurationMS)))
		}
		t.Rows = append(t.Rows, row{statusBadge(task.Status), cells})
	}
	s := section{Title: "Tasks", Table: t}
	if waiting > maxNotStarted {
		s.Aside = fmt.Sprintf("%d more have not started", waiting-maxNotStarted)
	}
	return s
}

// runs reads the pages of the tasks' own runs. A directory that was not kept
// spoils only its own page.
func (b batch) runs() []page {
	var pages []page
	for _, task := range b.failuresFirst() {
		if task.Status == missing || task.Status == record.NotStarted || task.Status == record.Running {
			continue
		}
		p := page{Name: task.ID, Badge: statusBadge(task.Status)}
		if len(pages) == maxRuns {
			p.Headline = "This and the later runs are left out: give a task's own directory to 'sandboxrun report'."
			return append(pages, p)
		}
		if r, err := readRun(b.dirs[task.ID]); err != nil {
			p.Headline = err.Error()
		} else {
			p = r.page()
		}
		pages = append(pages, p)
	}
	return pages
}

func (b batch) suites() []suite {
	s := suite{Name: "sandboxrun.batch", Output: b.Stopped}
	for _, task := range b.Tasks {
		s.Cases = append(s.Cases, statusCase(task.ID, task.Status, task.Reason, milliseconds(float64(task.DurationMS))))
	}
	return []suite{s}
}
