// Package api is all that we say to a cluster's API server. It links only client-go's core, batch, exec and
// kubeconfig parts: the whole client set would register every API at each start of the program.
package api

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sandboxrun/sandboxrun/internal"
	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// callTimeout bounds each call that is no watch and no stream.
const callTimeout = 30 * time.Second

// Client acts in one namespace, as one runner. It is safe for concurrent use.
type Client struct {
	Namespace string
	// Runner is the value of the label by which it knows its own objects.
	Runner string

	config      *rest.Config
	core, batch *rest.RESTClient

	mu      sync.Mutex
	tracked map[string]*Tracked
	unwatch context.CancelFunc
}

func loadingRules() *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil
	rules.WarnIfAllMissing = false
	return rules
}

// Credentials lists the kubeconfig files, and the files with a token or a key that they name.
func Credentials() []string {
	rules := loadingRules()
	config, err := rules.Load()
	files := rules.Precedence
	if err == nil { // else New fails
		for _, user := range config.AuthInfos {
			files = append(files, user.TokenFile, user.ClientKey)
		}
	}
	return files
}

// New finds a cluster as kubectl does, and contacts nothing. An empty name stands for the kubeconfig's own choice.
func New(kubeContext, namespace string) (*Client, error) {
	rules := loadingRules()
	overrides := &clientcmd.ConfigOverrides{CurrentContext: kubeContext}
	overrides.Context.Namespace = namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster is configured in %q: set KUBECONFIG", rules.Precedence)
	}
	c := &Client{Runner: disk.Nonce(), config: config, tracked: map[string]*Tracked{}}
	if err == nil {
		c.Namespace, _, err = loader.Namespace()
	}
	if err == nil {
		err = c.connect()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: check KUBECONFIG and --kube-context", err)
	}
	return c, nil
}

func (c *Client) connect() error {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, batchv1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		return err
	}
	c.config.UserAgent = "sandboxrun/" + internal.Version()
	c.config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	c.config.QPS = -1                           // The server's own queues are fair, and the client heeds its Retry-After.
	c.config.WarningHandler = rest.NoWarnings{} // What matters of them comes again as a refusal.
	transport, err := rest.HTTPClientFor(c.config)
	if err != nil {
		return err
	}
	if c.core, err = c.group(transport, "/api", corev1.SchemeGroupVersion); err != nil {
		return err
	}
	c.batch, err = c.group(transport, "/apis", batchv1.SchemeGroupVersion)
	return err
}

func (c *Client) group(transport *http.Client, path string, group schema.GroupVersion) (*rest.RESTClient, error) {
	config := *c.config
	config.APIPath = path
	config.GroupVersion = &group
	return rest.RESTClientForConfigAndClient(&config, transport)
}

// quiet keeps client-go's log off the user's terminal.
func quiet(ctx context.Context) context.Context { return logr.NewContext(ctx, logr.Discard()) }

// Version asks for the server's.
func (c *Client) Version(ctx context.Context) (string, error) {
	var info version.Info
	body, err := c.core.Get().AbsPath("/version").Timeout(callTimeout).DoRaw(quiet(ctx))
	if err == nil {
		err = json.Unmarshal(body, &info)
	}
	if err != nil {
		return "", fmt.Errorf("the cluster at %s does not answer: %w: check KUBECONFIG and --kube-context", c.config.Host, err)
	}
	return info.GitVersion, nil
}

// Create makes a Job. It is not cancelled with ctx, so that a Delete cannot overtake it.
func (c *Client) Create(ctx context.Context, job *batchv1.Job) error {
	return explain(c.post(job).Do(quiet(context.WithoutCancel(ctx))).Error())
}

func (c *Client) post(job *batchv1.Job) *rest.Request {
	return c.batch.Post().Namespace(c.Namespace).Resource("jobs").Body(job).Timeout(callTimeout)
}

// Delete removes a Job, if it is there, and has the cluster remove its pod.
func (c *Client) Delete(name string) error {
	err := c.batch.Delete().Namespace(c.Namespace).Resource("jobs").Name(name).Timeout(callTimeout).
		Body(&metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}).Do(quiet(context.Background())).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
