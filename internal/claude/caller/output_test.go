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
			o := Output{to: &printed, format: format}
			o.Message([]byte(succeeded))
			require.NoError(t, o.End(&record.Result{Status: status, Reason: "why"}))
			assert.JSONEq(t, want, printed.String())
		}
	}
}

func TestNoResultPassesBeforeItsVerdict(t *testing.T) {
	var printed strings.Builder
	var status record.Status
	o := Output{to: &printed, format: formatStream, CheckTurn: func() (record.Status, string) { return status, "why" }}
	o.Message([]byte(succeeded))
	assert.Empty(t, printed.String())
	status = record.GateFailed
	o.Message([]byte(succeeded))
	assert.Equal(t, 2, strings.Count(printed.String(), "sandboxrun: gate_failed: why"))

	printed.Reset()
	status = record.Success
	o.Message([]byte(succeeded))
	assert.JSONEq(t, succeeded, printed.String())

	printed.Reset()
	status = ""
	o.Message([]byte(`{"type":"result","subtype":"error_during_execution","is_error":true,"errors":["[ede_diagnostic]"]}`))
	require.NoError(t, o.End(&record.Result{Status: record.APIError, Reason: "the key is rejected"}))
	assert.JSONEq(t, `["sandboxrun: api_error: the key is rejected"]`, string(parse([]byte(printed.String()))["errors"]))
}
