package hooks

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// maxDenials caps the list in the result. The audit has the rest.
const maxDenials = 1000

// entry is what has become of one call. The ledger hands out only copies.
type entry struct {
	// Call has only what the audit shows, since an input may be large.
	Call
	// unseen is what the rules make of the call while no hook has seen it.
	unseen      Ruling
	fingerprint [sha256.Size]byte

	seen      bool // a hook was asked
	forbidden bool // the hook said no
	denied    bool // anyone said no
	approved  bool
	finished  bool
	// failure is the start of the call's result, if that was an error.
	failure string
	// amendment is what the model gets in place of the result.
	amendment string
}

// ledger follows the calls that the model has made. Only the gateway adds to
// it, so a process that forges events cannot make it grow.
type ledger struct {
	mu      sync.Mutex
	byID    map[string]*entry
	open    []*entry
	amended bool
	denials []record.Denial
}

func (l *ledger) issue(id, tool string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	issued := &entry{}
	issued.ID = id
	issued.Tool = tool
	// Some endpoints reuse ids. The earlier call's result may still be on its way then.
	if earlier := l.byID[id]; earlier != nil {
		issued.seen = earlier.seen
	}
	l.byID[id] = issued
	l.open = append(l.open, issued)
}

// update runs change on the call of that id, and returns a copy of it from before.
func (l *ledger) update(id string, change func(*entry)) (before entry, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	known, ok := l.byID[id]
	if !ok {
		return entry{}, false
	}
	before = *known
	change(known)
	return before, true
}

func (l *ledger) get(id string) (entry, bool) { return l.update(id, func(*entry) {}) }

// see notes that a hook was asked. The CLI asks again when it has filled in the defaults of an input.
func (l *ledger) see(call Call) (again bool) {
	before, _ := l.update(call.ID, func(known *entry) {
		known.seen = true
		known.Subagent = call.Subagent
		known.Subject = call.Subject
	})
	return before.seen && before.Subject == call.Subject
}

func (l *ledger) ruled(call Call, forbidden bool) {
	sum := fingerprint(call)
	l.update(call.ID, func(known *entry) {
		known.fingerprint = sum
		known.forbidden = forbidden
	})
}

func (l *ledger) amend(id, text string) {
	l.update(id, func(known *entry) {
		known.amendment = text
		l.amended = true
	})
}

// find gives the id of the call that a PermissionRequest is about, and uses up
// its approval if it has one.
func (l *ledger) find(call Call) (id string, approved bool) {
	sum := fingerprint(call)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, known := range l.open {
		if known.fingerprint == sum {
			approved = known.approved
			known.approved = false
			clear(known.fingerprint[:])
			return known.ID, approved
		}
	}
	return "", false
}

// fingerprint is the same for inputs that differ only in order and spacing.
func fingerprint(call Call) [sha256.Size]byte {
	input := call.Input
	var value any
	if json.Unmarshal(input, &value) == nil {
		input, _ = json.Marshal(value) // what was decoded can be encoded
	}
	return sha256.Sum256(slices.Concat([]byte(call.Tool), []byte{0}, input))
}

// finish closes a call. ok is false if it is unknown or was closed before.
func (l *ledger) finish(id, failure string) (before entry, ok bool) {
	before, ok = l.update(id, func(known *entry) {
		known.finished = true
		known.failure = failure
		l.open = slices.DeleteFunc(l.open, func(other *entry) bool { return other.ID == id })
	})
	return before, ok && !before.finished
}

// deny lists a denial, unless the call has one already.
func (l *ledger) deny(id string, line record.Event) (first bool) {
	if before, _ := l.update(id, func(known *entry) { known.denied = true }); before.denied {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.denials) < maxDenials {
		l.denials = append(l.denials, record.Denial{Tool: line.Tool, Reason: line.Reason, Input: line.Input, Rule: line.Rule})
	}
	return true
}

// Denials lists the calls that were denied so far, redacted.
func (h *Hooks) Denials() []record.Denial {
	h.calls.mu.Lock()
	defer h.calls.mu.Unlock()
	return slices.Clone(h.calls.denials)
}
