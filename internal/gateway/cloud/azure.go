package cloud

import (
	"context"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
)

// Azure gets a token for Foundry from Azure's default chain. It is a gateway.Login.
func Azure(ctx context.Context, transport *http.Transport) (gateway.Credential, error) {
	chain, err := azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
		ClientOptions: azcore.ClientOptions{Transport: newClient(transport)},
		// It would ask the public cloud to vouch for an AZURE_AUTHORITY_HOST that the user has chosen.
		DisableInstanceDiscovery: true,
	})
	if err != nil {
		return gateway.Credential{}, err
	}
	token, err := chain.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{"https://ai.azure.com/.default"}})
	return bearer(token.Token, token.ExpiresOn), err
}
