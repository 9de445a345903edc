package wire

import "time"

// The guest's ops.
const (
	// Hello asks PID 1 for what only it can see of itself.
	Hello Op[None, Self] = "hello"
	// Spawn starts a process. After the answer the host sends its stdin as
	// Data and End; the guest sends Data and Stderr, and last an Exit.
	Spawn Op[Command, Spawned] = "spawn"
	// Signal signals a spawned process and its group, as a terminal would.
	Signal Op[SignalRequest, None] = "signal"
	// Resize sets the size of a spawned process's terminal.
	Resize Op[ResizeRequest, None] = "resize"
	// KillAll answers when PID 1 is the only process left.
	KillAll Op[None, None] = "kill-all"
	// Listen listens on a TCP address until the host sends End, and answers
	// with the address bound.
	Listen Op[string, string] = "listen"
	// Accept answers when the listener with that address has a connection.
	// The stream then carries it.
	Accept Op[string, Accepted] = "accept"
	// CgroupFiles reads the container's cgroup from inside, by path.
	CgroupFiles Op[None, map[string]string] = "cgroup-files"
)

// Grace is how long the guest outlives its time limit. The host ends the
// sandbox sooner, unless it is itself stopped.
const Grace = 20 * time.Second

// Self describes PID 1.
type Self struct {
	Env     []string
	Timeout time.Duration
}

// Command is a process to start. Arguments and variables are bytes, since
// JSON strings would replace whatever is not UTF-8.
type Command struct {
	Args, Env [][]byte
	Dir       string
	TTY       *Size `json:",omitempty"`
}

// Size is a terminal's size in characters.
type Size struct{ Rows, Cols uint16 }

// Spawned answers Spawn. If the program could not be executed, PID is 0 and
// the stream tells so as a shell would: on stderr, with exit code 126 or 127.
type Spawned struct{ PID int }

// Exit ends a Spawn. A death by signal has code 128 plus the signal.
type Exit struct{ Code int }

// SignalRequest is Signal's request.
type SignalRequest struct{ PID, Signal int }

// ResizeRequest is Resize's request.
type ResizeRequest struct {
	PID  int
	Size Size
}

// Accepted gives the two ends of a connection inside the sandbox.
type Accepted struct{ Local, Remote string }

// Bytes converts arguments or variables for a Command.
func Bytes(list []string) [][]byte {
	out := make([][]byte, len(list))
	for i, s := range list {
		out[i] = []byte(s)
	}
	return out
}

// Strings is the inverse of Bytes.
func Strings(list [][]byte) []string {
	out := make([]string, len(list))
	for i, b := range list {
		out[i] = string(b)
	}
	return out
}
