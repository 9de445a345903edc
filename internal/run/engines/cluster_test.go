package engines

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCredentialsIncludeWhatAKubeconfigNames(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("KUBECONFIG", "kubeconfig")
	t.Setenv("REGISTRY_AUTH_FILE", "auth.json")
	const users = "users: [{name: a, user: {tokenFile: token}}, {name: b, user: {client-key: keys/b}}]"
	require.NoError(t, os.WriteFile("kubeconfig", []byte(users), 0o600))
	assert.Subset(t, Credentials(), []string{dir + "/kubeconfig", dir + "/token", dir + "/keys/b", dir + "/auth.json"})
	assert.NotContains(t, Credentials(), dir)
}
