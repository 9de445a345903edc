package provider

import (
	"os"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
)

var (
	// keys are secret whatever the provider.
	keys = []string{apiKey, authToken, oauthToken}

	awsSecrets = []string{
		bedrockKey, "AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY", "AWS_SESSION_TOKEN",
		"AWS_CONTAINER_AUTHORIZATION_TOKEN",
	}
	awsFiles = []string{
		"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE",
	}
	googleFiles  = []string{"GOOGLE_APPLICATION_CREDENTIALS"}
	azureSecrets = []string{
		foundryKey, foundryToken, "AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD", "AZURE_PASSWORD",
		"IDENTITY_HEADER", "MSI_SECRET",
	}
	azureFiles = []string{"AZURE_FEDERATED_TOKEN_FILE", "AZURE_CLIENT_CERTIFICATE_PATH"}
)

// SecretVariables names the variables that may hold a credential of the provider
// in use, beside the keys that no policy may pass at all.
func SecretVariables(getenv func(string) string) (names []string) {
	for _, k := range variables(getenv).chosen() {
		names = append(names, k.secrets...)
	}
	return names
}

// FileVariables names the variables whose files hold a credential of the provider in use, or say how to get one.
func FileVariables(getenv func(string) string) (names []string) {
	for _, k := range variables(getenv).chosen() {
		names = append(names, k.files...)
	}
	return names
}

// Secrets returns the credentials for the model that the variables themselves hold. It reads nothing else.
func Secrets(getenv func(string) string) (secrets []string) {
	v := variables(getenv)
	for _, name := range slices.Concat(keys, SecretVariables(getenv)) {
		secrets = append(secrets, v.get(name))
	}
	custom, _ := v.customHeaders() // Read reports the mistake
	for name := range custom {
		holds := func(word string) bool { return strings.Contains(strings.ToLower(name), word) }
		if slices.ContainsFunc([]string{"auth", "key", "token", "secret", "password", "cookie"}, holds) {
			secrets = append(secrets, strings.TrimPrefix(custom.Get(name), "Bearer "))
		}
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return len(secret) < gateway.MinSecret })
}

// addIdentities counts the tokens in files among the secrets.
func (r *reader) addIdentities() {
	for _, name := range FileVariables(r.variables) {
		if !strings.HasSuffix(name, "_TOKEN_FILE") || r.get(name) == "" {
			continue
		}
		if token, err := readToken(r.get(name)); err == nil { // a login that needs it reports the error
			r.endpoint.Secrets = append(r.endpoint.Secrets, token)
		}
	}
}

func readToken(path string) (string, error) {
	data, err := os.ReadFile(path)
	return strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff")), err
}
