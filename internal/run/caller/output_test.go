package caller

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

const succeeded = `{"type":"result","subtype":"success","is_error":false}`

func TestTheLastResultHasTheRunsStatus(t *testing.T) {
	for _, format := range []string{formatJSON, formatStream} {
		for status, want := range map[record.Status]string{
			record.Success: succeeded,
			record.GateFailed: `{"type":"result","subtype":"error_during_execution","is_error":true,
				"errors":["sandboxrun: gate_failed: why"]}`,
		} {
			var printed strings.Builder
			o := output{to: &printed, format: format}
			o.message([]byte(succeeded))
			require.NoError(t, o.end(&record.Result{Status: status, Reason: "why"}))
			assert.JSONEq(t, want, printed.String())
		}
	}
}

func TestNoResultPassesBeforeItsVerdict(t *testing.T) {
	var printed strings.Builder
	var status record.Status
	o := output{to: &printed, format: formatStream, verdict: func(bool) (record.Status, string) { return status, "why" }}
	o.message([]byte(succeeded))
	assert.Empty(t, printed.String())
	status = record.GateFailed
	o.message([]byte(succeeded))
	assert.Equal(t, 2, strings.Count(printed.String(), "sandboxrun: gate_failed: why"))

	printed.Reset()
	status = record.Success
	o.message([]byte(succeeded))
	assert.JSONEq(t, succeeded, printed.String())

	printed.Reset()
	status = ""
	o.message([]byte(`{"type":"result","subtype":"error_during_execution","is_error":true,"errors":["[ede_diagnostic]"]}`))
	require.NoError(t, o.end(&record.Result{Status: record.APIError, Reason: "the key is rejected"}))
	assert.JSONEq(t, `["sandboxrun: api_error: the key is rejected"]`, string(parse([]byte(printed.String()))["errors"]))
}
