package pod

import (
	_ "embed"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sandboxrun/sandboxrun/policy"
)

//go:embed manifest.yaml
var manifest string

// CheckNamespace returns a *policy.Error for what cannot be a namespace's name.
func CheckNamespace(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return &policy.Error{
			Message: fmt.Sprintf("%.100q cannot name a namespace", name),
			Fix:     "use up to 63 lower-case letters, digits and hyphens, with no hyphen at either end",
		}
	}
	return nil
}

// Manifest returns what an administrator applies once. The error is a *policy.Error.
func Manifest(namespace string) (string, error) {
	if namespace == "default" || strings.HasPrefix(namespace, "kube-") {
		return "", &policy.Error{
			Message: "the manifest would cut off all else that runs in the namespace " + namespace,
			Fix:     "name one that is only for sandboxes",
		}
	}
	return strings.ReplaceAll(manifest, "NAMESPACE", namespace), CheckNamespace(namespace)
}
