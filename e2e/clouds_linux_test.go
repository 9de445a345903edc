package e2e

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/smithy-go/eventstream"
	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
)

const (
	// ciIdentity stands for the OIDC token of a CI job, which each cloud trades for a token of its own.
	ciIdentity = "ci-identity-0123456789"
	// cloudToken begins each of those. On AWS it is the session's token.
	cloudToken = "cloud-token-number-"
	// cloudKey is a plain key, and awsSecret goes with every access key.
	cloudKey  = "cloud-plain-key-0123456789"
	awsSecret = "aws-secret-0123456789"
)

// cloud is a lab in which the providers' hosts check a request's credential, and
// then let a scripted model answer. The clouds' libraries run nowhere else.
type cloud struct {
	*lab
	*scripted.Model

	guard sync.Mutex
	// life is that of the next token, and tokens holds the end of each.
	life     time.Duration
	tokens   map[string]time.Time
	issued   int
	rejected int
	// rejectsAll makes the model's hosts take no credential.
	rejectsAll bool
}

// cloudSetUps give a user the variables of a CI job with an OIDC identity, which lies in the file identity.
var cloudSetUps = map[string]func(c *cloud, identity string) []string{
	"bedrock": func(_ *cloud, identity string) []string { return awsRole("BEDROCK", identity) },
	"mantle":  func(_ *cloud, identity string) []string { return awsRole("MANTLE", identity) },
	"vertex": func(c *cloud, identity string) []string {
		account := c.write("../account.json", `{"type": "external_account", "audience": "//iam.googleapis.com/pool",
			"subject_token_type": "urn:ietf:params:oauth:token-type:jwt", "token_url": "https://sts.googleapis.com/v1/token",
			"credential_source": {"file": "`+identity+`"}}`)
		return []string{
			"CLAUDE_CODE_USE_VERTEX=1", "CLOUD_ML_REGION=europe-west1", "ANTHROPIC_VERTEX_PROJECT_ID=acme",
			"GOOGLE_APPLICATION_CREDENTIALS=" + account,
		}
	},
	"foundry": func(_ *cloud, identity string) []string {
		return []string{
			"CLAUDE_CODE_USE_FOUNDRY=1", "ANTHROPIC_FOUNDRY_RESOURCE=acme",
			"AZURE_TENANT_ID=tenant", "AZURE_CLIENT_ID=client", "AZURE_FEDERATED_TOKEN_FILE=" + identity,
		}
	},
	"federation": func(_ *cloud, identity string) []string {
		return []string{
			"ANTHROPIC_FEDERATION_RULE_ID=rule", "ANTHROPIC_ORGANIZATION_ID=acme", "ANTHROPIC_IDENTITY_TOKEN_FILE=" + identity,
		}
	},
}

func awsRole(provider, identity string) []string {
	return []string{
		"CLAUDE_CODE_USE_" + provider + "=1", "AWS_REGION=eu-west-1",
		"AWS_ROLE_ARN=arn:aws:iam::1:role/ci", "AWS_WEB_IDENTITY_TOKEN_FILE=" + identity,
	}
}

// onEachCloud runs a test as a CI job on each provider.
func onEachCloud(t *testing.T, test func(t *testing.T, c *cloud, name string)) {
	for name, setUp := range cloudSetUps {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCloud(t)
			c.Env = append(c.Env, setUp(c, c.write("../identity", ciIdentity))...)
			test(t, c, name)
		})
	}
}

func newCloud(t *testing.T) *cloud {
	warmAgent(t, "")
	c := &cloud{Model: scripted.New(), life: time.Hour, tokens: map[string]time.Time{}}
	const vertexModels = "europe-west1-aiplatform.googleapis.com/v1/projects/acme/locations/europe-west1" +
		"/publishers/anthropic/models/"
	routes := map[string]http.HandlerFunc{
		"POST sts.eu-west-1.amazonaws.com/":                                 c.assumeRole,
		"GET bedrock.eu-west-1.amazonaws.com/":                              c.signed("bedrock", describeProfiles),
		"POST bedrock-runtime.eu-west-1.amazonaws.com/model/{model}/{verb}": c.signed("bedrock", c.invoke),
		"POST bedrock-mantle.eu-west-1.api.aws/anthropic/v1/":               c.signed("bedrock-mantle", c.ServeHTTP),
		"POST sts.googleapis.com/v1/token":                                  c.grant("subject_token="+ciIdentity, "cloud-platform"),
		"POST " + vertexModels + "{call}":                                   c.bearing(c.predict),
		"GET login.microsoftonline.com/tenant/":                             describeTenant,
		"POST login.microsoftonline.com/tenant/token":                       c.grant("client_assertion="+ciIdentity, "ai.azure.com"),
		"POST acme.services.ai.azure.com/anthropic/v1/":                     c.bearing(c.ServeHTTP),
		"POST api.anthropic.com/v1/oauth/token": c.grant(`"assertion":"`+ciIdentity, `"federation_rule_id":"rule"`,
			`"organization_id":"acme"`, "grant-type:jwt-bearer", "oauth-2025-04-20,oidc-federation-2026-04-01"),
		"POST api.anthropic.com/v1/": c.bearing(c.ServeHTTP),
	}
	names := map[string]string{}
	for pattern := range routes {
		host, _, _ := strings.Cut(strings.Fields(pattern)[1], "/")
		names[host] = labPublic
	}
	c.lab = newLab(t, names)
	for pattern, handler := range routes {
		c.Web.Handle(pattern, handler)
	}
	// Even here, no library is to try a metadata address.
	c.Env = append(c.Env, "AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST="+labPublic,
		"AZURE_TOKEN_CREDENTIALS=WorkloadIdentityCredential")
	return c
}

func (c *cloud) locked(f func()) {
	c.guard.Lock()
	defer c.guard.Unlock()
	f()
}

func (c *cloud) issue() (token string, life time.Duration) {
	c.guard.Lock()
	defer c.guard.Unlock()
	c.issued++
	token = fmt.Sprint(cloudToken, c.issued)
	c.tokens[token] = time.Now().Add(c.life)
	return token, c.life
}

// takes reports whether a request with a token or a key gets through.
func (c *cloud) takes(token string) bool {
	c.guard.Lock()
	defer c.guard.Unlock()
	taken := !c.rejectsAll && (token == cloudKey || time.Now().Before(c.tokens[token]))
	if !taken {
		c.rejected++
	}
	return taken
}

// grant is an OAuth token endpoint, whose requests must hold some texts.
func (c *cloud) grant(texts ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		lacks := func(text string) bool { return !strings.Contains(string(body)+r.Header.Get("Anthropic-Beta"), text) }
		if slices.ContainsFunc(texts, lacks) {
			http.Error(w, `{"error": "invalid_grant", "error_description": "unknown identity"}`, http.StatusBadRequest)
			return
		}
		token, life := c.issue()
		fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": %.0f}`, token, life.Seconds())
	}
}

func (c *cloud) assumeRole(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("WebIdentityToken") != ciIdentity {
		http.Error(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>unknown identity</Message></Error></ErrorResponse>",
			http.StatusForbidden)
		return
	}
	token, life := c.issue()
	fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
		<AccessKeyId>ASIAEXAMPLE</AccessKeyId><SecretAccessKey>%s</SecretAccessKey><SessionToken>%s</SessionToken>
		<Expiration>%s</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`,
		awsSecret, token, time.Now().Add(life).UTC().Format(time.RFC3339))
}

func describeTenant(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintf(w, `{"authorization_endpoint": "%s/authorize", "token_endpoint": "%[1]s/token", "issuer": "%[1]s/v2.0"}`,
		"https://login.microsoftonline.com/tenant")
}

func (c *cloud) bearing(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") + r.Header.Get("X-Api-Key")
		if !c.takes(token) {
			http.Error(w, `{"error": {"message": "bad token `+token+`"}}`, http.StatusUnauthorized)
			return
		}
		next(w, r)
	}
}

// signed wants a Bedrock key, or else a signature with a session's token.
func (c *cloud) signed(service string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token, isKey := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !isKey && assert.True(c.t, signatureHolds(r, service), "the signature of %s", r.URL) {
			token = r.Header.Get("X-Amz-Security-Token")
		}
		if !c.takes(token) {
			w.Header().Set("X-Amzn-Errortype", "UnrecognizedClientException")
			http.Error(w, `{"message": "bad token `+token+`"}`, http.StatusForbidden)
			return
		}
		next(w, r)
	}
}

// signatureHolds computes Signature Version 4 without AWS's library.
func signatureHolds(r *http.Request, service string) bool {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	given := regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=\w+/(\d{8})/.*SignedHeaders=(.*), Signature=(\w+)$`).
		FindStringSubmatch(r.Header.Get("Authorization"))
	if given == nil {
		return false
	}
	header := r.Header.Clone()
	header.Set("Host", r.Host)
	lines := []string{r.Method, strings.ReplaceAll(url.QueryEscape(r.URL.EscapedPath()), "%2F", "/"), r.URL.Query().Encode()}
	for name := range strings.SplitSeq(given[2], ";") {
		lines = append(lines, name+":"+strings.Join(header.Values(name), ","))
	}
	lines = append(lines, "", given[2], fmt.Sprintf("%x", sha256.Sum256(body)))
	scope := []string{given[1], "eu-west-1", service, "aws4_request"}
	text := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x",
		header.Get("X-Amz-Date"), strings.Join(scope, "/"), sha256.Sum256([]byte(strings.Join(lines, "\n"))))
	key := []byte("AWS4" + awsSecret)
	for _, part := range append(scope, text) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key) == given[3]
}

func describeProfiles(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"inferenceProfileSummaries": [],
		"models": [{"modelArn": "arn:aws:bedrock:eu-west-1::foundation-model/anthropic.claude-opus-5-5"}]}`)
}

// asMessages returns a request whose path named the model as the Messages API would get it.
func asMessages(r *http.Request, model string, stream bool) *http.Request {
	body, _ := io.ReadAll(r.Body)
	plain := fmt.Sprintf(`{"model":%q,"stream":%t,%s`, model, stream, body[1:])
	return httptest.NewRequestWithContext(r.Context(), http.MethodPost, "/v1/messages", strings.NewReader(plain))
}

func (c *cloud) predict(w http.ResponseWriter, r *http.Request) {
	model, verb, _ := strings.Cut(r.PathValue("call"), ":")
	if model == "count-tokens" {
		fmt.Fprint(w, `{"input_tokens": 100}`)
		return
	}
	c.ServeHTTP(w, asMessages(r, model, verb == "streamRawPredict"))
}

func (c *cloud) invoke(w http.ResponseWriter, r *http.Request) {
	if r.PathValue("verb") == "count-tokens" {
		fmt.Fprint(w, `{"inputTokens": 100}`)
		return
	}
	answer := httptest.NewRecorder()
	c.ServeHTTP(answer, asMessages(r, r.PathValue("model"), r.PathValue("verb") != "invoke"))
	if answer.Header().Get("Content-Type") != "text/event-stream" {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
		return
	}
	w.Header().Set("Content-Type", "application/vnd.amazon.eventstream")
	for line := range strings.Lines(answer.Body.String()) {
		if event, isData := strings.CutPrefix(line, "data: "); isData {
			var frame eventstream.Message
			frame.Headers.Set(":message-type", eventstream.StringValue("event"))
			frame.Headers.Set(":event-type", eventstream.StringValue("chunk"))
			frame.Payload, _ = json.Marshal(map[string]string{"bytes": base64.StdEncoding.EncodeToString([]byte(event))})
			_ = eventstream.NewEncoder().Encode(w, frame)
		}
	}
}
