package report

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/text"
)

type totals struct {
	Tests    int `xml:"tests,attr"`
	Failures int `xml:"failures,attr"`
	Errors   int `xml:"errors,attr"`
}

type suite struct {
	Name string `xml:"name,attr"`
	totals
	Properties properties `xml:"properties,omitempty"`
	Cases      []testCase `xml:"testcase"`
	Output     string     `xml:"system-out,omitempty"`
}

type testCase struct {
	Name    string   `xml:"name,attr"`
	Class   string   `xml:"classname,attr"`
	Seconds string   `xml:"time,attr,omitempty"`
	Failure *problem `xml:"failure"`
	Error   *problem `xml:"error"`
	Output  string   `xml:"system-out,omitempty"`
}

type problem struct {
	Type    string `xml:"type,attr"`
	Message string `xml:"message,attr"`
	Details string `xml:",chardata"`
}

type properties []fact

func (p properties) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	type property struct {
		Name  string `xml:"name,attr"`
		Value string `xml:"value,attr"`
	}
	var element struct {
		All []property `xml:"property"`
	}
	for _, f := range p {
		element.All = append(element.All, property(f))
	}
	return e.EncodeElement(element, start)
}

func (t *totals) count(c testCase) {
	t.Tests++
	if c.Failure != nil {
		t.Failures++
	}
	if c.Error != nil {
		t.Errors++
	}
}

func writeJUnit(w io.Writer, records []Record) error {
	var doc struct {
		XMLName xml.Name `xml:"testsuites"`
		totals
		Suites []suite `xml:"testsuite"`
	}
	for _, r := range records {
		for _, s := range r.suites() {
			for i, c := range s.Cases {
				s.Cases[i].Class = s.Name
				s.count(c)
				doc.count(c)
			}
			doc.Suites = append(doc.Suites, s)
		}
	}
	data, err := xml.MarshalIndent(doc, "", "  ")
	if err != nil {
		return err
	}
	// XML allows some characters that act on a terminal. Their escapes are
	// backslashes and letters, which cannot break the markup.
	_, err = fmt.Fprintln(w, xml.Header+text.Block(string(data)))
	return err
}

func factLines(facts []fact) string {
	lines := make([]string, len(facts))
	for i, f := range facts {
		lines[i] = f.Name + ": " + f.Value
	}
	return strings.Join(lines, "\n")
}

// statusCase is the test case of a run or a task. Whatever is not a success fails the job.
func statusCase(name string, status record.Status, reason string, took time.Duration) testCase {
	c := testCase{Name: name, Seconds: fmt.Sprintf("%.3f", took.Seconds())}
	if status != record.Success {
		c.Failure = &problem{Type: string(status), Message: string(status) + ": " + firstLine(reason), Details: reason}
	}
	return c
}
