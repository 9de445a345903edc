package cloud

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
)

// OAuthBeta is the beta flag without which Anthropic's API takes no OAuth token.
const OAuthBeta = "oauth-2025-04-20"

// Federation is a rule by which Anthropic's API trades another issuer's identity token for one of its own.
type Federation struct {
	Rule           string `json:"federation_rule_id"`
	Organization   string `json:"organization_id"`
	ServiceAccount string `json:"service_account_id,omitempty"`
	Workspace      string `json:"workspace_id,omitempty"`
}

// Login makes that trade at base, with the token that identity returns each time.
func (f Federation) Login(base *url.URL, identity func() (string, error)) gateway.Login {
	return func(ctx context.Context, transport *http.Transport) (gateway.Credential, error) {
		assertion, err := identity()
		if err != nil {
			return gateway.Credential{}, err
		}
		answer, err := f.exchange(ctx, newClient(transport), base.JoinPath("v1/oauth/token"), assertion)
		if err != nil {
			return gateway.Credential{}, err
		}
		var token struct {
			Value   string `json:"access_token"`
			Seconds int    `json:"expires_in"`
		}
		if json.Unmarshal(answer, &token) != nil || token.Value == "" {
			return gateway.Credential{}, fmt.Errorf("%s answered with no access_token", base.Host)
		}
		credential := bearer(token.Value, time.Time{})
		credential.Secrets = append(credential.Secrets, assertion)
		if token.Seconds > 0 {
			credential.Expires = time.Now().Add(time.Duration(token.Seconds) * time.Second)
		}
		return credential, nil
	}
}

func (f Federation) exchange(ctx context.Context, client *http.Client, target *url.URL, assertion string) ([]byte, error) {
	body, err := json.Marshal(struct {
		Federation
		Grant     string `json:"grant_type"`
		Assertion string `json:"assertion"`
	}{f, "urn:ietf:params:oauth:grant-type:jwt-bearer", assertion})
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Anthropic-Beta", OAuthBeta+",oidc-federation-2026-04-01")
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	if resp.StatusCode != http.StatusOK {
		reason := strings.ReplaceAll(string(answer), assertion, "[redacted]")
		return nil, fmt.Errorf("%s answered %s: %s", target.Host, resp.Status, reason)
	}
	return answer, err
}
