package cloud

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
)

// AWS signs requests to a service with what AWS's default chain finds.
func AWS(service, region string) gateway.Login {
	return func(ctx context.Context, transport *http.Transport) (gateway.Credential, error) {
		// Only its own kind of client lets the library add AWS_CA_BUNDLE, and be brief with the metadata address.
		client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.Proxy = transport.Proxy
			t.TLSClientConfig = transport.TLSClientConfig.Clone()
			if roots := t.TLSClientConfig.RootCAs; roots != nil {
				t.TLSClientConfig.RootCAs = roots.Clone() // the library adds to them
			}
		})
		loaded, err := config.LoadDefaultConfig(ctx,
			config.WithRegion(region), config.WithHTTPClient(client), config.WithLogger(logging.Nop{}))
		if err != nil {
			return gateway.Credential{}, err
		}
		keys, err := loaded.Credentials.Retrieve(ctx)
		if err != nil {
			return gateway.Credential{}, err
		}
		signer := v4.NewSigner()
		credential := gateway.Credential{
			Secrets: []string{keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken},
			Sign: func(req *http.Request, body []byte) error {
				sum := sha256.Sum256(body)
				return signer.SignHTTP(req.Context(), keys, req, hex.EncodeToString(sum[:]), service, region, time.Now())
			},
		}
		if keys.CanExpire {
			credential.Expires = keys.Expires
		}
		return credential, nil
	}
}

// AWSRegion returns the region of the profile in use, or "". It reads only files.
func AWSRegion(ctx context.Context) (string, error) {
	// The mode "auto" would ask the metadata address.
	loaded, err := config.LoadDefaultConfig(ctx, config.WithDefaultsMode(aws.DefaultsModeStandard), config.WithLogger(logging.Nop{}))
	return loaded.Region, err
}
