package gateway

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/smithy-go/eventstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	bedrockModel  = "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
	bedrockStream = "/model/" + bedrockModel + "/invoke-with-response-stream"
	vertexModels  = "/v1/projects/acme/locations/eu/publishers/anthropic/models/"
	profileARN    = "arn:aws:bedrock:eu-west-1:1:application-inference-profile/abc"
	llamaARN      = "arn:aws:bedrock:eu-west-1::foundation-model/meta.llama3"
	noModel       = `{"messages":[{"role":"user","content":"hi"}]}`
)

func withModel(model string) string { return `{"model":"` + model + `",` + noModel[1:] }

func TestOnlyClaudeInTheHostsPlaceIsInvoked(t *testing.T) {
	t.Parallel()
	escaped := strings.NewReplacer("/", "%2F").Replace
	foundry := Messages{Claude: regexp.MustCompile(`^claude-`), Deployments: true}
	vertex := Vertex{Project: "acme"}
	models := strings.TrimPrefix(vertexModels, "/v1")
	for _, c := range []struct {
		api                    API
		request, body, arrives string
	}{
		{Bedrock{}, "POST " + bedrockStream + "?x=1", noModel, bedrockStream},
		{Bedrock{}, "POST /model/" + escaped(profileARN) + "/invoke", noModel, "/model/" + escaped(profileARN) + "/invoke"},
		{Bedrock{}, "GET /inference-profiles?nextToken=x", "", "/control/inference-profiles?maxResults=1000&type=SYSTEM_DEFINED"},
		{Bedrock{}, "GET /inference-profiles/" + escaped(profileARN), "", "/control/inference-profiles/" + escaped(profileARN)},
		{Bedrock{}, "GET /inference-profiles/..", "", ""},
		{Bedrock{}, "DELETE /inference-profiles/" + bedrockModel, "", ""},
		{Bedrock{}, "POST /model/" + escaped(profileARN) + "d/invoke", noModel, ""},
		{Bedrock{}, "POST /model/" + escaped(llamaARN) + "/invoke", noModel, ""},
		{Bedrock{}, "POST /model/arn:aws:bedrock:us-east-1::foundation-model%2Fanthropic.claude-v2/invoke", noModel, ""},
		{Bedrock{}, "POST /model/amazon.titan/invoke", withModel(bedrockModel), ""},
		{Bedrock{}, "POST /model/" + bedrockModel + "%2F..%2Famazon.titan/invoke", noModel, ""},
		{Bedrock{}, "POST /model/" + bedrockModel + "/converse", noModel, ""},
		{Bedrock{}, "POST " + bedrockStream, withModel("amazon.titan"), ""},
		{Bedrock{}, "POST " + bedrockStream, `{"mcp_servers":[{}]}`, ""},
		{Bedrock{}, "POST " + messagesPath, withModel(bedrockModel), ""},
		{Mantle{}, "POST " + messagesPath, withModel("anthropic.claude-opus-5"), messagesPath},
		{Mantle{}, "POST " + messagesPath, withModel("openai.gpt-oss"), ""},
		{Mantle{}, "POST " + messagesPath, noModel, ""},
		{foundry, "POST " + messagesPath, withModel("our-deployment"), messagesPath},
		{foundry, "POST " + countTokensPath, withModel("gpt-5"), ""},
		{vertex, "POST " + vertexModels + "claude-5@1:streamRawPredict", noModel, models + "claude-5@1:streamRawPredict"},
		{vertex, "POST " + vertexModels + "count-tokens:rawPredict", withModel("claude-5"), models + "count-tokens:rawPredict"},
		{vertex, "POST " + vertexModels + "count-tokens:rawPredict", withModel("gemini"), ""},
		{vertex, "POST " + vertexModels + "our-deployment:rawPredict", noModel, ""},
		{vertex, "POST " + vertexModels + "claude-5:predict", noModel, ""},
		{vertex, "POST " + strings.Replace(vertexModels, "acme", "other", 1) + "claude-5:rawPredict", noModel, ""},
		{vertex, "POST " + strings.Replace(vertexModels, "/eu/", "/us/", 1) + "claude-5:rawPredict", noModel, ""},
		{vertex, "POST " + strings.Replace(vertexModels, "anthropic", "google", 1) + "claude-5:rawPredict", noModel, ""},
	} {
		config := Config{Models: []string{profileARN, llamaARN, "amazon.titan"}}
		endpoint := &Endpoint{API: c.api, Models: []string{"our-deployment"}}
		r := newRig(t, config, endpoint, func(w http.ResponseWriter, req *http.Request) {
			assert.Equal(t, "/llm"+c.arrives, req.RequestURI, c.request)
			w.Header().Set("Content-Type", "application/json")
		})
		method, path, _ := strings.Cut(c.request, " ")
		status, _, _ := r.do(t, method, path, strings.NewReader(c.body))
		assert.Equal(t, c.arrives != "", status == http.StatusOK, "%s %s: %d", c.request, c.body, status)
	}
}

func TestBedrocksCountingRequestIsCheckedDecoded(t *testing.T) {
	t.Parallel()
	const path = "/model/anthropic.claude-opus-5/count-tokens"
	sent := make(chan string, 1)
	mask := func(body []byte) ([]byte, error) { return bytes.ReplaceAll(body, []byte("hi"), []byte("masked")), nil }
	config := Config{Rewrite: mask}
	r := newRig(t, config, &Endpoint{API: Bedrock{}}, func(_ http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		sent <- string(body)
	})
	encoded := func(request string) string {
		return `{"input":{"invokeModel":{"body":"` + base64.StdEncoding.EncodeToString([]byte(request)) + `"}}`
	}
	r.do(t, http.MethodPost, path, strings.NewReader(encoded(noModel)+`,"beside":"hi"}`))
	assert.Equal(t, encoded(strings.Replace(noModel, "hi", "masked", 1))+"}", <-sent)
	<-r.exchanges
	assert.Zero(t, r.spent.Load())
	for body, want := range map[string]int{
		encoded(`{"mcp_servers":[{}]}`) + "}":    http.StatusForbidden,
		encoded(`{`) + "}":                       http.StatusBadRequest,
		`{"input":{"converse":{}}}`:              http.StatusBadRequest,
		`{"input":{"invokeModel":{"body":"?"}}}`: http.StatusBadRequest,
	} {
		status, _, _ := r.do(t, http.MethodPost, path, strings.NewReader(body))
		assert.Equal(t, want, status, body)
	}
}

func frame(header, kind string, payload []byte) []byte {
	var out bytes.Buffer
	headers := eventstream.Headers{{Name: header, Value: eventstream.StringValue(kind)}}
	_ = eventstream.NewEncoder().Encode(&out, eventstream.Message{Headers: headers, Payload: payload})
	return out.Bytes()
}

func chunks(events ...string) (stream []byte) {
	for _, event := range events {
		payload, _ := json.Marshal(chunk{[]byte(event)})
		stream = append(stream, frame(":event-type", "chunk", payload)...)
	}
	return stream
}

func onBedrock(t *testing.T, config Config, stream []byte) *rig {
	return newRig(t, config, &Endpoint{API: Bedrock{}, Secrets: []string{fakeKey}}, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(stream)
	})
}

func TestFramesAreObservedAndMasked(t *testing.T) {
	t.Parallel()
	uses := make(chan ToolUse, 1)
	config := Config{MaxTokens: 99, OnToolUse: func(use ToolUse) { uses <- use }}
	r := onBedrock(t, config, chunks(startEvent, toolEvent, `{"x":"`+fakeKey+`"}`, deltaEvent))
	_, header, answer := r.do(t, http.MethodPost, bedrockStream, strings.NewReader(noModel))
	assert.Equal(t, framesType, header.Get("Content-Type"))
	assert.Equal(t, string(chunks(startEvent, toolEvent, `{"x":"[redacted]"}`, deltaEvent)), answer)
	assert.Equal(t, ToolUse{"t1", "Bash"}, <-uses)
	assert.EqualValues(t, 100, (<-r.exchanges).Usage.Total())
	require.ErrorIs(t, <-r.fatal, ErrTokensSpent)
	usd, _ := r.Cost(0, true)
	assert.InDelta(t, (10*3+20*3.75+30*0.3+40*15)/1e6, usd, 1e-9)
}

func TestFailuresInFrames(t *testing.T) {
	t.Parallel()
	throttled := frame(":exception-type", "throttlingException", []byte(`{"message":"slow down"}`))
	r := onBedrock(t, Config{Limiter: NewLimiter()}, throttled)
	r.do(t, http.MethodPost, bedrockStream, strings.NewReader(noModel))
	require.EqualError(t, (<-r.exchanges).Err, "slow down")
	assert.Positive(t, r.Limiter.Held())

	whole := chunks(startEvent, deltaEvent)
	for _, stream := range [][]byte{whole[:len(whole)-4], append(whole, "no frame at all, but text"...)} {
		r := onBedrock(t, Config{}, stream)
		resp, err := r.open(t.Context(), http.MethodPost, bedrockStream, strings.NewReader(noModel))
		require.NoError(t, err)
		_, err = io.ReadAll(resp.Body)
		require.Error(t, err)
		_ = resp.Body.Close()
		require.ErrorContains(t, (<-r.exchanges).Err, "broke off")
	}
}

func TestWhich403EndsARunOnBedrock(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		request, message string
		ends             bool
	}{
		{"POST " + bedrockStream, "The security token included in the request is invalid.", true},
		{"POST " + bedrockStream, "You don't have access to the model with the specified model ID.", false},
		{"GET " + profilesPath, "not authorized to perform: bedrock:ListInferenceProfiles", false},
	} {
		r := newRig(t, Config{}, &Endpoint{API: Bedrock{}}, func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"message":"`+c.message+`"}`, http.StatusForbidden)
		})
		method, path, _ := strings.Cut(c.request, " ")
		r.do(t, method, path, strings.NewReader(noModel))
		<-r.exchanges
		assert.Equal(t, c.ends, r.Unavailable(), c.message)
		if c.ends {
			require.ErrorContains(t, <-r.fatal, c.message)
		}
	}
}

// numbered gives token-number-1, token-number-2 and so on, each for an hour, unless it is told to fail.
type numbered struct {
	logins atomic.Int32
	fails  atomic.Bool
}

func (n *numbered) login(context.Context, *http.Transport) (Credential, error) {
	if n.fails.Load() {
		return Credential{}, errors.New("refused token-number-1")
	}
	token := fmt.Sprint("token-number-", n.logins.Add(1))
	sign := func(req *http.Request, _ []byte) error {
		req.Header.Set("Authorization", token)
		return nil
	}
	return Credential{Sign: sign, Secrets: []string{token}, Expires: time.Now().Add(time.Hour)}, nil
}

func TestACredentialIsRenewedBeforeItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tokens numbered
		upstream := upstreamAt(t, "http://api.test", &Endpoint{API: Messages{}, Login: tokens.login}, nil)
		var told []string
		require.NoError(t, upstream.Connect(t.Context(), func(secrets ...string) { told = append(told, secrets...) }))
		after := func(minutes int) string {
			time.Sleep(time.Duration(minutes) * time.Minute)
			credential, err := upstream.current(t.Context(), nil)
			if err != nil {
				return err.Error()
			}
			return credential.Secrets[0]
		}
		assert.Equal(t, "token-number-1", after(54))
		assert.Equal(t, "token-number-2", after(2))
		tokens.fails.Store(true)
		assert.Equal(t, "token-number-2", after(59), "it still holds")
		assert.Equal(t, "no credential for the model: check ANTHROPIC_API_KEY (refused [redacted])", after(2))
		tokens.fails.Store(false)
		assert.Equal(t, "token-number-3", after(0))
		assert.Equal(t, []string{"token-number-1", "token-number-2", "token-number-3"}, told)
	})
}

func TestARejectedCredentialIsRenewedOnce(t *testing.T) {
	t.Parallel()
	for accepted, want := range map[string]int{"token-number-2": http.StatusOK, "token-number-3": http.StatusUnauthorized} {
		var tokens numbered
		r := newRig(t, Config{}, &Endpoint{API: Messages{}, Login: tokens.login}, func(w http.ResponseWriter, req *http.Request) {
			if token := req.Header.Get("Authorization"); token != accepted {
				http.Error(w, `[{"error":{"message":"bad `+token+`"}}]`, http.StatusUnauthorized)
			}
		})
		status, _, answer := r.post(t, hello)
		assert.Equal(t, want, status)
		assert.NotContains(t, answer, "token-number")
		assert.EqualValues(t, 2, tokens.logins.Load())
		if want != http.StatusOK {
			require.ErrorContains(t, <-r.fatal, "bad [redacted]")
		}
	}
}
