package pod

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

// Compare fails if admission changed more than where and when a pod runs, and how its images are fetched.
// It names fields and never values, which an injector may have filled with secrets.
func Compare(asked, admitted *corev1.PodSpec) error {
	want := asked.DeepCopy()
	want.NodeName, want.NodeSelector, want.Affinity = admitted.NodeName, admitted.NodeSelector, admitted.Affinity
	want.Tolerations, want.TopologySpreadConstraints = admitted.Tolerations, admitted.TopologySpreadConstraints
	want.SchedulerName, want.SchedulingGates, want.Overhead = admitted.SchedulerName, admitted.SchedulingGates, admitted.Overhead
	want.Priority, want.PriorityClassName = admitted.Priority, admitted.PriorityClassName
	want.PreemptionPolicy, want.ImagePullSecrets = admitted.PreemptionPolicy, admitted.ImagePullSecrets
	want.ServiceAccountName, want.DeprecatedServiceAccount = admitted.ServiceAccountName, admitted.DeprecatedServiceAccount
	if want.RuntimeClassName == nil {
		want.RuntimeClassName = admitted.RuntimeClassName
	}
	allowDefaults(want.InitContainers, admitted.InitContainers)
	allowDefaults(want.Containers, admitted.Containers)
	if equality.Semantic.DeepEqual(want, admitted) {
		return nil
	}
	before, _ := json.Marshal(want) // a spec has nothing that JSON cannot hold
	after, _ := json.Marshal(admitted)
	return fmt.Errorf("the cluster changed the pod that we asked for (%s): exempt the namespace from the webhook or policy "+
		"that does so", text.FirstFew(differences("spec", before, after)))
}

func allowDefaults(want, admitted []corev1.Container) {
	for i := range want {
		c := &want[i]
		j := slices.IndexFunc(admitted, func(other corev1.Container) bool { return other.Name == c.Name })
		if j < 0 {
			continue
		}
		got := admitted[j]
		c.ImagePullPolicy = got.ImagePullPolicy
		// A mirror can serve nothing else under the same digest.
		if _, digest, _ := strings.Cut(c.Image, "@"); strings.HasSuffix(got.Image, "@"+digest) {
			c.Image = got.Image
		}
		// A LimitRange adds these.
		if size, set := got.Resources.Limits[corev1.ResourceEphemeralStorage]; set {
			c.Resources.Limits[corev1.ResourceEphemeralStorage] = size
		}
		if size, set := got.Resources.Requests[corev1.ResourceEphemeralStorage]; set {
			c.Resources.Requests[corev1.ResourceEphemeralStorage] = size
		}
	}
}

// differences names the places in which two JSON values differ.
func differences(path string, before, after json.RawMessage) (found []string) {
	switch {
	case string(before) == string(after):
		return nil
	case before == nil:
		return []string{path + " was added"}
	case after == nil:
		return []string{path + " was removed"}
	}
	old, now := members(before), members(after)
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(now))
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		found = append(found, differences(path+key, old[key], now[key])...)
	}
	if len(found) == 0 {
		return []string{path + " was changed"}
	}
	return found
}

// members returns those of an object, or of a list of objects, by their names.
func members(value json.RawMessage) map[string]json.RawMessage {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	named := map[string]json.RawMessage{}
	if json.Unmarshal(value, &object) != nil {
		_ = json.Unmarshal(value, &list) // else it has no members
	}
	for key, member := range object {
		named["."+key] = member
	}
	for _, item := range list {
		var id struct{ Name, MountPath string }
		if json.Unmarshal(item, &id) != nil || id.Name == "" {
			return nil
		}
		named["["+strings.TrimSpace(id.Name+" "+id.MountPath)+"]"] = item
	}
	return named
}
