package agent

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/conversation"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// lastLook is how long the end of a conversation may take to come out.
const lastLook = 3 * time.Second

// PutHome writes a file into the sandbox's HOME.
func (s *Session) PutHome(ctx context.Context, name string, data []byte) error {
	var head bytes.Buffer
	if err := tar.NewWriter(&head).WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data))}); err != nil {
		return err
	}
	padding := make([]byte, -len(data)&511+1024) // to a whole block, and the two that end an archive
	return s.Guest(ctx, io.MultiReader(&head, bytes.NewReader(data), bytes.NewReader(padding)), "load-home")
}

// Guest runs one of the guest's helpers.
func (s *Session) Guest(ctx context.Context, stdin io.Reader, args ...string) error {
	var stderr text.Tail
	code, err := s.Sandbox.Run(ctx, sandbox.Command{Args: append([]string{sandbox.Guest}, args...), Stdin: stdin, Stderr: &stderr})
	if err == nil && code != 0 {
		err = fmt.Errorf("%s failed in the sandbox: %s", args[0], stderr.Text(s.Redactor.Text))
	}
	return err
}

// keepConversation puts in the conversation to resume, and copies the CLI's out
// as it grows: after a time-out or a kill there is no sandbox left to ask.
// stop waits for the rest.
func (s *Session) keepConversation(ctx context.Context) (stop func(), err error) {
	dir := claude.Conversations(s.Sandbox.Cwd())
	if c := s.config.Resume; c != nil {
		if err := s.PutHome(ctx, dir+"/"+c.ID+conversation.Extension, c.Data); err != nil {
			return nil, err
		}
	}
	stdin, endStdin := io.Pipe()
	lines, stdout := io.Pipe()
	process, err := s.Sandbox.Start(ctx, sandbox.Command{
		Args:  []string{sandbox.Guest, "follow", sandbox.Home + "/" + dir + "/*" + conversation.Extension},
		Stdin: stdin, Stdout: stdout,
	})
	if err != nil {
		return nil, errors.Join(err, endStdin.Close())
	}
	go func() {
		code, err := process.Wait()
		if err == nil && code != 0 {
			err = fmt.Errorf("the process that copies it exited with code %d", code)
		}
		stdout.CloseWithError(err)
	}()
	var latest string
	spent := map[string]float64{}
	received := make(chan error, 1)
	go func() {
		place := func(id string) string { return s.placeOf(id, &latest) }
		received <- conversation.Receive(lines, place, func(id string, entry []byte) []byte {
			if usd, ok := claude.Spent(entry); ok {
				spent[id] = usd
			}
			return claude.CleanEntry(s.Hooks, entry)
		})
		_ = lines.Close()
	}()
	return sync.OnceFunc(func() {
		_ = endStdin.Close()
		defer time.AfterFunc(lastLook, func() { stdout.CloseWithError(errors.New("its end did not come in time")) }).Stop()
		if err := <-received; err != nil && s.Sandbox.Context().Err() == nil {
			s.Result.Warnings = append(s.Result.Warnings, "the conversation was not kept in full: "+err.Error())
		}
		// The CLI's messages replace these two, but the interactive CLI sends none.
		s.Result.SessionID = latest
		for _, usd := range spent {
			s.Result.TotalCostUSD += usd
		}
		s.Result.TotalCostUSD = max(0, s.Result.TotalCostUSD-s.spentBefore())
	}), nil
}

// placeOf names the file for a conversation, and notes its id in latest. A run
// keeps only its first: any other is that of a CLI which the agent started.
func (s *Session) placeOf(id string, latest *string) string {
	if s.config.Shelf != "" {
		*latest = id
		s.config.Shelf.NoteRun(id, s.Dir.Path)
		return s.config.Shelf.Path(id)
	}
	*latest = cmp.Or(*latest, id)
	if *latest != id {
		return ""
	}
	return filepath.Join(s.Dir.Path, record.SessionFile)
}

// spentBefore is the cost that the CLI brings along with a resumed conversation.
func (s *Session) spentBefore() (usd float64) {
	if c := s.config.Resume; c != nil {
		for entry := range bytes.Lines(c.Data) {
			if noted, ok := claude.Spent(entry); ok {
				usd = noted
			}
		}
	}
	return usd
}
