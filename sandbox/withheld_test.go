package sandbox_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/wall/walltest"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
	"github.com/sandboxrun/sandboxrun/verify"
)

const (
	token      = "made-up-token-4f9a"
	credential = "made-up-cloud-credential"
)

func withToken(t *testing.T, more string) sandbox.Options {
	t.Setenv("TOKEN", token+"\r\n")
	t.Setenv("SAME", token)
	p, err := policy.Parse([]byte("network: {allow: [a.test, b.test], http: [{host: A.test, secret: TOKEN}]}\n" + more))
	require.NoError(t, err)
	options := sandbox.Options{Workdir: walltest.Workdir(t), Policy: p}
	options.Internal.Secrets = []string{credential, "x"}
	return options
}

func TestASecretInsideTripsItsProbe(t *testing.T) {
	script := filepath.Join(t.TempDir(), "script")
	require.NoError(t, os.WriteFile(script, []byte("echo "+token), 0o644))
	login := base64.StdEncoding.EncodeToString([]byte("me:" + token))
	for _, c := range []struct {
		observed, policy string
		file             sandbox.File
		planted          string
	}{
		{observed: "the variable SAME holds TOKEN", policy: "env: {pass: [SAME]}"},
		{observed: "the variable AUTH holds TOKEN", policy: "env: {set: {AUTH: Basic " + login + "}}"},
		{observed: "the variable A holds the model's credential", policy: "env: {set: {A: " + credential + "}}"},
		{observed: "the variable TERM holds TOKEN", planted: "TERM=" + token},
		{observed: "setup.env holds TOKEN", policy: "setup: {run: x, env: {pass: [SAME]}}"},
		{observed: "the policy holds TOKEN", policy: "agent: {mcp_servers: {a: {command: x, env: {A: " + token + "}}}}"},
		{observed: "/etc/a holds TOKEN", file: sandbox.File{Path: "/etc/a", Data: []byte(token)}},
		{observed: "/etc/b holds TOKEN", file: sandbox.File{Path: "/etc/b", Source: script}},
	} {
		options := withToken(t, c.policy)
		if c.file.Path != "" {
			options.Files = append(options.Files, c.file)
		}
		engine := &walltest.Engine{}
		if c.planted != "" {
			engine.Weaken = func(seen *evidence.Observation) { seen.Env = append(seen.Env, c.planted) }
		}
		_, err := sandbox.Start(t.Context(), engine, options)
		var refused *sandbox.RefusedError
		require.ErrorAs(t, err, &refused, c.observed)
		failures := refused.Report.Failures()
		assert.Equal(t, "secrets.withheld", failures[len(failures)-1].ID)
		assert.Equal(t, c.observed, failures[len(failures)-1].Observed)
		report, err := json.Marshal(refused.Report)
		require.NoError(t, err)
		assert.NotContains(t, string(report), token)
	}
}

func TestTheReportNamesWhatIsWithheldAndOpened(t *testing.T) {
	options := withToken(t, "setup: {run: x, http: [{host: c.test, methods: [post], paths: [/a]}]}")
	box, err := sandbox.Start(t.Context(), &walltest.Engine{}, options)
	require.NoError(t, err)
	defer box.Close()
	assert.Equal(t, []verify.Host{
		{Host: "b.test"},
		{Host: "a.test", Methods: []string{"GET", "HEAD"}, Secret: "TOKEN"},
		{Host: "c.test", Methods: []string{"POST"}, Paths: []string{"/a"}, SetupOnly: true},
	}, box.Report().Hosts)
	var observed string
	for _, probe := range box.Report().Probes {
		if probe.ID == "secrets.withheld" {
			observed = probe.Observed
		}
	}
	assert.Contains(t, observed, ": TOKEN; the authority's key; the model's credential")
}

func TestAnUnusableSecretStartsNothing(t *testing.T) {
	options := withToken(t, "")
	t.Setenv("ANTHROPIC_API_KEY", "made-up-model-key")
	for value, cause := range map[string]string{
		"": "is not set", "abc": "too few", "abcdef\nHost: b.test": "line break", "made-up-model-key": "the model's key",
		credential: "the model's credential",
	} {
		t.Setenv("TOKEN", value)
		_, err := sandbox.Start(t.Context(), &walltest.Engine{}, options)
		require.IsType(t, &policy.Error{}, err)
		require.ErrorContains(t, err, cause)
	}
}

// layerSpy notes the files that an engine is asked to build an image from.
type layerSpy struct {
	*walltest.Engine
	layers []string
}

func (s *layerSpy) Start(ctx context.Context, spec *sandbox.Spec) (sandbox.Container, error) {
	s.layers = append(s.layers, fmt.Sprint(spec.Layers))
	return s.Engine.Start(ctx, spec)
}

func TestANewAuthorityNeedsNoNewImage(t *testing.T) {
	options := withToken(t, "")
	spy := &layerSpy{Engine: &walltest.Engine{}}
	for range 2 {
		box, err := sandbox.Start(t.Context(), spy, options)
		require.NoError(t, err)
		_, err = box.Close()
		require.NoError(t, err)
	}
	assert.Equal(t, spy.layers[0], spy.layers[1])
}
