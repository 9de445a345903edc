package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/gateway/cloud"
)

const (
	bedrockKey   = "AWS_BEARER_TOKEN_BEDROCK"
	foundryKey   = "ANTHROPIC_FOUNDRY_API_KEY"
	foundryToken = "ANTHROPIC_FOUNDRY_AUTH_TOKEN"

	awsLogin = "the AWS credentials: AWS_PROFILE, AWS_ACCESS_KEY_ID, AWS_WEB_IDENTITY_TOKEN_FILE or " + bedrockKey

	// vertexModels each end a variable VERTEX_REGION_CLAUDE_*, which gives that model a region of its own.
	vertexModels = `3_5_HAIKU HAIKU_4_5 HAIKU_5_5 FABLE_5 FABLE_5_1 FABLE_5_2
		3_5_SONNET 3_7_SONNET 4_0_SONNET 4_5_SONNET 4_6_SONNET 5_SONNET 5_5_SONNET
		4_0_OPUS 4_1_OPUS 4_5_OPUS 4_6_OPUS 4_7_OPUS 4_8_OPUS 5_OPUS 5_5_OPUS`
)

func (r *reader) bedrock(ctx context.Context) error {
	const baseName = "ANTHROPIC_BEDROCK_BASE_URL"
	e := &r.endpoint
	region, err := r.awsRegion(ctx)
	if err != nil {
		return err
	}
	if e.Base, err = r.baseURL(baseName, "https://bedrock-runtime."+region+".amazonaws.com"); err != nil {
		return err
	}
	control, err := r.baseURL(baseName, "https://bedrock."+region+".amazonaws.com")
	e.API = gateway.Bedrock{Control: control}
	e.NotFound = "the model's id, and that Bedrock has it in " + region
	if tier := r.get("ANTHROPIC_BEDROCK_SERVICE_TIER"); tier != "" {
		e.Header.Set("X-Amzn-Bedrock-Service-Tier", tier)
	}
	r.pass("ANTHROPIC_BEDROCK_REGION_PREFIX")
	r.useBearer(bedrockKey)
	r.logIn("CLAUDE_CODE_SKIP_BEDROCK_AUTH", cloud.AWS("bedrock", region), awsLogin)
	return err
}

func (r *reader) mantle(ctx context.Context) error {
	e := &r.endpoint
	region, err := r.awsRegion(ctx)
	if err != nil {
		return err
	}
	e.Base, err = r.baseURL("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "https://bedrock-mantle."+region+".api.aws/anthropic")
	e.API = gateway.Mantle{}
	e.NotFound = "the model's id, that Mantle has it in " + region + ", and that a base URL ends before /v1"
	r.useBearer(bedrockKey)
	r.logIn("CLAUDE_CODE_SKIP_MANTLE_AUTH", cloud.AWS("bedrock-mantle", region), awsLogin)
	return err
}

// awsRegion has no default, as the CLI has: where the user's code goes is for the user to say.
func (r *reader) awsRegion(ctx context.Context) (region string, err error) {
	name, region := r.first("AWS_REGION", "AWS_DEFAULT_REGION")
	if region == "" {
		if region, err = cloud.AWSRegion(ctx); err != nil {
			return "", fmt.Errorf("%s is not set, and the AWS profile cannot be read: %w", name, err)
		}
	}
	r.env = append(r.env, "AWS_REGION="+region) // by which the CLI chooses the models' ids
	return region, checkName(name, region, "us-east-1")
}

func (r *reader) vertex(context.Context) error {
	const regionName = "CLOUD_ML_REGION"
	e := &r.endpoint
	name, project := r.first("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT")
	// An old project's id may start with a domain, as in example.com:project.
	if err := checkName(name, strings.NewReplacer(".", "-", ":", "-").Replace(project), "my-project"); err != nil {
		return err
	}
	names := []string{regionName}
	for model := range strings.FieldsSeq(vertexModels) {
		if name := "VERTEX_REGION_CLAUDE_" + model; r.get(name) != "" {
			names = append(names, name)
		}
	}
	regions := map[string]*url.URL{}
	for _, name := range names {
		region := r.get(name)
		base, err := r.baseURL("ANTHROPIC_VERTEX_BASE_URL", "https://"+vertexHost(region)+"/v1")
		if err := cmp.Or(checkName(name, region, "global or us-east5"), err); err != nil {
			return err
		}
		regions[region] = base
	}
	e.API = gateway.Vertex{Project: project, Regions: regions}
	e.Base = regions[r.get(regionName)]
	e.NotFound = "the model's id, that " + project + " has it enabled in that region, and that a base URL ends in /v1"
	r.insidePath = "/v1"
	r.env = append(r.env, "ANTHROPIC_VERTEX_PROJECT_ID="+project)
	r.pass(names...)
	r.logIn("CLAUDE_CODE_SKIP_VERTEX_AUTH", cloud.Google(r.get("GOOGLE_CLOUD_QUOTA_PROJECT")),
		"the Google credentials: GOOGLE_APPLICATION_CREDENTIALS or `gcloud auth application-default login`")
	return nil
}

func vertexHost(region string) string {
	switch region {
	case "global":
		return "aiplatform.googleapis.com"
	case "us", "eu":
		return "aiplatform." + region + ".rep.googleapis.com"
	}
	return region + "-aiplatform.googleapis.com"
}

func (r *reader) foundry(context.Context) (err error) {
	const baseName, resourceName = "ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE"
	e := &r.endpoint
	resource := r.get(resourceName)
	if (resource == "") == (r.get(baseName) == "") {
		return errors.New("for Foundry, set either " + resourceName + " or " + baseName + ", and not both")
	}
	if resource != "" {
		if err := checkName(resourceName, resource, "my-resource"); err != nil {
			return err
		}
	}
	e.Base, err = r.baseURL(baseName, "https://"+resource+".services.ai.azure.com/anthropic")
	e.API = gateway.Messages{Claude: regexp.MustCompile(`^claude-[a-z0-9.-]+$`), Deployments: true}
	e.NotFound = "that the resource has a deployment with the model's name, and that a base URL ends in /anthropic"
	if !r.useBearer(foundryToken) {
		r.useKey(foundryKey, "X-Api-Key", "")
	}
	r.logIn("CLAUDE_CODE_SKIP_FOUNDRY_AUTH", cloud.Azure,
		"the Azure credentials: `az login`, AZURE_CLIENT_ID and its kin, or "+foundryKey)
	return err
}
