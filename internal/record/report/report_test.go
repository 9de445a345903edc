package report

import (
	"bufio"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

func TestTextHasFailuresFirstAndTheVerdictLast(t *testing.T) {
	assert.Equal(t, `Probes that did not pass
  FAIL  limits.memory
      Expected  4GiB
      Observed  max
      Fix       Set it.
  INCONCLUSIVE  network.host
      Observed  the control failed

filesystem  2 of 2 passed
  pass  filesystem.root    EROFS
  pass  filesystem.mounts  9 mounts

network  0 of 1 passed
  inconclusive  network.host  the control failed

limits  0 of 1 passed
  fail  limits.memory  max

Sandbox
  Engine         docker 27.1
  Runtime        runc
  Kernel         6.1.0
  Image          debian:12
  Image digest   sha256:1111
  Policy digest  sha256:2222
  sandboxrun     v1.2.3
  Probed at      2026-03-04 05:06:07 UTC

Exceptions, and what probes cannot show
  - Probes cannot show that the kernel has no bugs.

FAIL  Isolation is not proved: 2 of 4 probes did not pass.
passed 2, failed 1, inconclusive 1, time 12ms
`, render(t, Text, Verification(sampleVerification())))
}

func TestOnlyATerminalGetsColor(t *testing.T) {
	t.Setenv("TERM", "xterm")
	for noColor, want := range map[string]string{"": "\x1b[1mProbes that did not pass\x1b[0m", "1": "Probes that did not pass"} {
		t.Setenv("NO_COLOR", noColor)
		screen, terminal, err := pty.Open()
		require.NoError(t, err)
		require.NoError(t, Write(terminal, Text, Verification(sampleVerification())))
		line, err := bufio.NewReader(screen).ReadString('\r')
		require.NoError(t, err)
		assert.Equal(t, want+"\r", line)
		require.NoError(t, terminal.Close())
		require.NoError(t, screen.Close())
	}
}

func TestJSONIsTheRecordOrAnArrayOfThem(t *testing.T) {
	v, r := sampleVerification(), sampleRun()
	var back verify.Report
	require.NoError(t, json.Unmarshal([]byte(render(t, JSON, Verification(v))), &back))
	assert.Equal(t, *v, back)

	var results []record.Result
	require.NoError(t, json.Unmarshal([]byte(render(t, JSON, r, r)), &results))
	assert.Equal(t, []record.Result{*r.Result, *r.Result}, results)
}

type junitDocument struct {
	totals
	Cases []testCase `xml:"testsuite>testcase"`
}

func parseJUnit(t require.TestingT, records ...Record) (doc junitDocument) {
	require.NoError(t, xml.Unmarshal([]byte(render(t, JUnit, records...)), &doc))
	return doc
}

func TestJUnitFailsForAllThatIsNotAPass(t *testing.T) {
	doc := parseJUnit(t, sampleRun())
	assert.Equal(t, totals{Tests: 5, Failures: 2, Errors: 1}, doc.totals)
	assert.Equal(t, testCase{
		Name: "fix", Class: "sandboxrun.run", Seconds: "12.000", Output: "Done.",
		Failure: &problem{"gate_failed", "gate_failed: the gate failed", "the gate failed\n1 failing"},
	}, doc.Cases[0])
	assert.Equal(t, &problem{"fail", "max", "Expected: 4GiB\nObserved: max\nFix: Set it."}, doc.Cases[4].Failure)

	assert.Equal(t, totals{Tests: 1, Errors: 1}, parseJUnit(t, Verification(&verify.Report{})).totals)
}

func TestTimelineHasOneRowForEachCall(t *testing.T) {
	assert.Equal(t, []row{
		{denied, []string{"1.0s", "Read", ".env", "It holds secrets."}},
		{badge{"ok", good}, []string{"2.0s", "Bash", "npm test", ""}},
		{badge{"started", neutral}, []string{"10.0s", "Bash (Explore)", "sleep 9", ""}},
		{badge{"failed", doubt}, []string{"11.0s", "gate", "npm test", ""}},
	}, timeline(sampleRun().audit).Table.Rows)
}

func TestConnectionsAreSummedByHost(t *testing.T) {
	assert.Equal(t, []row{
		{denied, []string{"other.example.com:443", "1×", "not allowed"}},
		{badge{"ok", good}, []string{"pkg.example.com:443", "2×", "0B sent, 2KiB received"}},
	}, connections(sampleRun().audit).Table.Rows)

	posted := record.Event{Kind: record.KindHTTP, Host: "api.example.com:443", Method: "POST", BytesReceived: 2048}
	assert.Contains(t, fmt.Sprint(connections([]record.Event{posted}).Table.Rows), "1× 2KiB received")
}

func TestDiffTellsAHeaderFromARemovedComment(t *testing.T) {
	var tones []tone
	for _, line := range diffLines(sampleRun().patch) {
		tones = append(tones, line.Tone)
	}
	assert.Equal(t, []tone{neutral, neutral, neutral, neutral, bad, good, ""}, tones)
}

func TestAFloodCannotHideADenialOrOverflowAJobSummary(t *testing.T) {
	r, long := sampleRun(), strings.Repeat("x", 2000)
	for i := range 5000 {
		r.audit = append(r.audit,
			record.Event{Kind: record.KindToolCall, ToolUseID: fmt.Sprint(i), Input: long},
			record.Event{Kind: record.KindConnection, Host: fmt.Sprint(i, long)})
		r.ChangedFiles = append(r.ChangedFiles, fmt.Sprint(i))
	}
	r.audit = append(r.audit, record.Event{Kind: record.KindDecision, Decision: record.Deny, Reason: "the last denial"})
	r.Result.Result, r.patch = strings.Repeat(long, 1000), strings.Repeat("+"+long+"\n", 1000)
	records, err := Load(store(t, t.TempDir(), r))
	require.NoError(t, err)

	out := render(t, Markdown, records...)
	assert.Less(t, len(out), 1<<20, "GitHub drops a larger summary")
	for _, want := range []string{"the last denial", "300 of 5005 shown", "and 4701 more", "only the start"} {
		assert.Contains(t, out, want)
	}
}

func TestAFailedWriteIsAnError(t *testing.T) {
	reader, closed := io.Pipe()
	require.NoError(t, reader.Close())
	for _, name := range Formats {
		var format Format
		require.NoError(t, format.Set(strings.ToUpper(name)))
		assert.ErrorIs(t, Write(closed, format, sampleRun()), io.ErrClosedPipe, name)
	}
	assert.ErrorContains(t, new(Format).Set("pdf"), "text, json, markdown, junit, html")
}

func TestALongCellKeepsItsLastWords(t *testing.T) {
	traceback := "Exit code 1\n" + strings.Repeat("é frame\n", 200) + "NameError: x"
	s := timeline([]record.Event{{Kind: record.KindToolResult, Failed: true, Reason: traceback}})
	assert.Regexp(t, `(?s)^Exit code 1.{100,400}NameError: x$`, s.Table.Rows[0].Cells[3])
}
