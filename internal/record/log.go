package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

// maxLog caps each log: a process in the sandbox can cause lines at will, and
// must not be able to fill the host's disk with them.
const maxLog = 256 << 20

const logFull = "this log has reached its limit"

// EndsLog reports whether e says that the lines after it were dropped.
func (e Event) EndsLog() bool { return e.Kind == KindNote && strings.HasPrefix(e.Text, logFull) }

// lineLog is a file of JSON lines that is made on first use.
type lineLog struct {
	path  string
	limit int

	mu     sync.Mutex
	file   *os.File
	size   int
	closed bool
	err    error
}

func (l *lineLog) add(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || l.err != nil || l.size > l.limit {
		return
	}
	if l.size += len(line) + 1; l.size > l.limit {
		text := fmt.Sprintf("%s of %d bytes; later lines are dropped", logFull, l.limit)
		line, l.err = json.Marshal(Event{Version: Version, Time: time.Now().UTC(), Kind: KindNote, Text: text})
	}
	if l.open(); l.err == nil {
		_, l.err = l.file.Write(append(line[:len(line):len(line)], '\n'))
	}
}

func (l *lineLog) open() {
	if l.file == nil && l.err == nil {
		// O_EXCL never follows a symlink that was left under this name.
		l.file, l.err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	}
}

func (l *lineLog) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil && !l.closed {
		l.err = errors.Join(l.err, l.file.Close())
	}
	l.closed = true
	return l.err
}
