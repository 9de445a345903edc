package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// terminalApprover asks the person at the terminal. It is nil if there is none.
func terminalApprover() hooks.Approver {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return nil
	}
	return askAt(os.Stdin)
}

func askAt(keyboard *os.File) hooks.Approver {
	// Reading starts with the first question: a run in the background is stopped
	// by its shell as soon as it reads.
	answers := make(chan string, 1)
	listen := sync.OnceFunc(func() {
		dropTypedAhead(keyboard)
		go func() {
			defer close(answers)
			for lines := bufio.NewScanner(keyboard); lines.Scan(); {
				select {
				case answers <- strings.TrimSpace(lines.Text()):
				default:
				}
			}
		}()
	})
	return func(ctx context.Context, request hooks.Request) hooks.Answer {
		// A late yes to the last question is no answer to this one.
		select {
		case <-answers:
		default:
		}
		listen()
		printRequest(request)
		select {
		case line := <-answers:
			return readAnswer(line)
		case <-ctx.Done():
			fmt.Fprintln(os.Stderr)
			return hooks.Answer{}
		}
	}
}

// dropTypedAhead keeps what was typed before the first question from answering it.
func dropTypedAhead(keyboard *os.File) {
	fd := int(keyboard.Fd())
	buffer := make([]byte, 4096)
	for {
		var ready unix.FdSet
		ready.Set(fd)
		n, err := unix.Select(fd+1, &ready, nil, nil, &unix.Timeval{})
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return
		}
		if _, err := keyboard.Read(buffer); err != nil {
			return
		}
	}
}

// printRequest shows the whole input, since what is cut off could be what matters.
func printRequest(request hooks.Request) {
	say(text.Line(fmt.Sprintf("%s needs your approval. %s", request.Tool, request.Reason)))
	for key, value := range jsonedit.Members(request.Input) {
		message := string(value)
		if jsonedit.IsString(value) {
			message = jsonedit.String(value)
		}
		fmt.Fprintln(os.Stderr, text.Line("    "+key+": "+message))
	}
	fmt.Fprint(os.Stderr, "Allow? [y]es, [a]lways in this run, [N]o, or tell the agent why not: ")
}

func readAnswer(line string) hooks.Answer {
	switch strings.ToLower(line) {
	case "y", "yes":
		return hooks.Answer{Allow: true}
	case "a", "always":
		return hooks.Answer{Allow: true, Remember: true}
	case "n", "no":
		return hooks.Answer{}
	}
	return hooks.Answer{Reason: line}
}
