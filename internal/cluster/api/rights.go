package api

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Right is a verb on a resource.
type Right struct {
	Verb        string `json:"verb"`
	Group       string `json:"group"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource"`
	Namespace   string `json:"namespace"`
}

func (r Right) String() string {
	return r.Verb + " " + strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/")
}

// Rights lists all that a runner needs.
func (c *Client) Rights() (rights []Right) {
	add := func(group, resource, subresource string, verbs ...string) {
		for _, verb := range verbs {
			rights = append(rights, Right{verb, group, resource, subresource, c.Namespace})
		}
	}
	add("batch", "jobs", "", "create", "delete", "list", "watch")
	add("", "pods", "", "list", "watch")
	add("", "events", "", "list", "watch")
	add("", "pods", "exec", "create", "get")
	return rights
}

// Has asks the cluster whether we have a right.
func (c *Client) Has(ctx context.Context, right Right) (bool, error) {
	question, _ := json.Marshal(map[string]map[string]Right{"spec": {"resourceAttributes": right}}) // it holds only strings
	body, err := c.core.Post().AbsPath("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews").
		SetHeader("Content-Type", "application/json").Body(question).Timeout(callTimeout).DoRaw(quiet(ctx))
	if err != nil {
		return false, err
	}
	var review struct{ Status struct{ Allowed bool } }
	err = json.Unmarshal(body, &review)
	return review.Status.Allowed, err
}

// Try asks whether a Job would be admitted, and makes none.
func (c *Client) Try(ctx context.Context, job *batchv1.Job) error {
	return explain(c.post(job).Param("dryRun", "All").Do(quiet(ctx)).Error())
}

// Denied reports whether the server understood a call and turned it down.
func Denied(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsInvalid(err) ||
		apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) || apierrors.IsRequestEntityTooLargeError(err)
}

// explain adds the fix to the errors that have one.
func explain(err error) error {
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%w: name another with --namespace, or have an administrator apply 'sandboxrun cluster manifest'", err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster does not accept the kubeconfig's credential (%w): log in again", err)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot "):
		return fmt.Errorf("%w: 'sandboxrun doctor --engine kubernetes' names each missing right", err)
	}
	return err
}
