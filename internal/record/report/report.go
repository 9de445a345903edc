// Package report renders the JSON records of verifications, runs and batches
// for people and for CI systems.
//
// Each kind of record lays itself out as a page, and each format draws a page.
// All text in a record is untrusted, so a format escapes everything it draws.
package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

// Format is a way to render records. A pointer to one is the value of a flag.
type Format string

// The formats.
const (
	Text     Format = "text"
	JSON     Format = "json"
	Markdown Format = "markdown"
	JUnit    Format = "junit"
	HTML     Format = "html"
)

// Formats lists the names that [Format.Set] takes.
var Formats = []string{string(Text), string(JSON), string(Markdown), string(JUnit), string(HTML)}

// Set parses a format's name.
func (f *Format) Set(name string) error {
	name = strings.ToLower(strings.TrimSpace(name))
	if !slices.Contains(Formats, name) {
		return fmt.Errorf("use one of %s", strings.Join(Formats, ", "))
	}
	*f = Format(name)
	return nil
}

func (f *Format) String() string { return string(*f) }

// Type names the flag's value in help texts.
func (*Format) Type() string { return "FORMAT" }

// Record is a verification, a run or a batch.
type Record interface {
	json.Marshaler
	page() page
	suites() []suite
}

// Write renders records as one document. Text is coloured if w is a terminal.
// The JSON of one record is that record, and of several an array of them.
func Write(w io.Writer, format Format, records ...Record) error {
	out := bufio.NewWriter(w)
	var err error
	switch format {
	case Text:
		writeText(out, pages(records), wantsColor(w))
	case Markdown:
		writeMarkdown(out, pages(records))
	case HTML:
		err = writeHTML(out, pages(records))
	case JUnit:
		err = writeJUnit(out, records)
	case JSON:
		err = writeJSON(out, records)
	default:
		err = fmt.Errorf("unknown format %q", format)
	}
	if err != nil {
		return err
	}
	return out.Flush()
}

func pages(records []Record) []page {
	all := make([]page, len(records))
	for i, r := range records {
		all[i] = r.page()
	}
	return all
}

func writeJSON(w io.Writer, records []Record) error {
	if len(records) == 1 {
		return text.WriteJSON(w, records[0])
	}
	return text.WriteJSON(w, records)
}
