package record

import (
	"bytes"
	"regexp"
	"sync"
	"time"
)

// ServiceLog names the record of a service's output.
func ServiceLog(service string) string { return "service-" + service + ".log" }

var serviceLogName = regexp.MustCompile(`^service-[\w.-]+\.log$`)

const (
	// maxOutput is how much of its end an OutputLog shows.
	maxOutput = 1 << 20
	// outputMargin is kept before that, so that redaction sees the whole of a match that the cut would split.
	outputMargin = 64 << 10
	outputDelay  = 2 * time.Second
)

// OutputLog is a record that holds the end of a process's output, redacted. It is
// safe for concurrent use. The file is replaced whole, since a pattern may span lines.
type OutputLog struct {
	Name string
	dir  *Dir

	mu   sync.Mutex
	data []byte
	// due is set while the file lacks some of data.
	due    *time.Timer
	closed bool
}

// OutputLog returns a log that writes the file name.
func (d *Dir) OutputLog(name string) *OutputLog { return &OutputLog{Name: name, dir: d} }

func (l *OutputLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.data = append(l.data, p...)
	if keep := maxOutput + outputMargin; len(l.data) > 2*keep {
		l.data = l.data[:copy(l.data, l.data[len(l.data)-keep:])]
	}
	if l.due == nil {
		l.due = time.AfterFunc(outputDelay, l.storeLines)
	}
	return len(p), nil
}

// storeLines leaves out an open line, which may hold the first half of a secret.
func (l *OutputLog) storeLines() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.due = nil
	if !l.closed {
		_ = l.store(l.data[:bytes.LastIndexByte(l.data, '\n')+1]) // Close writes it again, and reports
	}
}

// Close writes the file a last time.
func (l *OutputLog) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	return l.store(l.data)
}

func (l *OutputLog) store(data []byte) error {
	output := l.dir.Redact(string(data))
	if len(l.data) >= maxOutput+outputMargin {
		from := min(len(output), max(outputMargin, len(output)-maxOutput))
		output = "[sandboxrun: earlier output was dropped]\n" + output[from:]
	}
	return l.dir.WriteFile(l.Name, []byte(output))
}
