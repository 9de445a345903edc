package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
)

// Google gets a token from the application default credentials. quotaProject, if set, replaces the one that they name.
func Google(quotaProject string) gateway.Login {
	return func(ctx context.Context, transport *http.Transport) (gateway.Credential, error) {
		ctx = context.WithValue(ctx, oauth2.HTTPClient, newClient(transport))
		found, err := google.FindDefaultCredentials(ctx, "https://www.googleapis.com/auth/cloud-platform")
		if err != nil {
			return gateway.Credential{}, err
		}
		token, err := found.TokenSource.Token()
		if err != nil {
			return gateway.Credential{}, err
		}
		var file struct {
			PrivateKey   string `json:"private_key"`
			RefreshToken string `json:"refresh_token"`
			QuotaProject string `json:"quota_project_id"`
		}
		_ = json.Unmarshal(found.JSON, &file) // a machine's own identity has no file

		credential := bearer(token.AccessToken, token.Expiry)
		credential.Secrets = append(credential.Secrets, file.PrivateKey, file.RefreshToken)
		if project := cmp.Or(quotaProject, file.QuotaProject); project != "" {
			sign := credential.Sign
			credential.Sign = func(req *http.Request, body []byte) error {
				req.Header.Set("X-Goog-User-Project", project)
				return sign(req, body)
			}
		}
		return credential, nil
	}
}
