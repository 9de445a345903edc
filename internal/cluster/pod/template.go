package pod

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/policy"
)

const maxTemplate = 256 << 10

// Template is what a user adds to each pod. The zero value adds nothing.
type Template struct {
	labels map[string]string
	spec   corev1.PodSpec
}

// open lists the fields that a template may set, by their parent. None can loosen a pod.
var open = map[string][]string{
	"":         {"apiVersion", "kind", "metadata", "spec"},
	"metadata": {"labels", "name"},
	"spec": {
		"affinity", "imagePullSecrets", "nodeName", "nodeSelector", "priorityClassName", "runtimeClassName",
		"schedulerName", "tolerations", "topologySpreadConstraints",
	},
}

// LoadTemplate reads a part of a Pod, in YAML or JSON. The error is a *policy.Error, or several.
func LoadTemplate(path string) (*Template, error) {
	if path == "" {
		return &Template{}, nil
	}
	var document *yamlfile.Document
	data, problem := yamlfile.ReadFile(path, maxTemplate)
	if problem == nil {
		data, problem = yamlfile.Text(data, maxTemplate)
	}
	if problem == nil {
		document, problem = yamlfile.Parse(data, 1)
	}
	if problem != nil {
		return nil, &policy.Error{File: path, Line: problem.Line, Message: problem.Message, Fix: problem.Fix}
	}
	var mistakes []error
	mistake := func(key, message, fix string) {
		mistakes = append(mistakes, &policy.Error{File: path, Line: document.NearestLine(key), Message: message, Fix: fix})
	}

	// The decoder would stop at an empty document before the real one.
	lines := bytes.SplitN(data, []byte("\n"), max(document.Line(""), 1))
	data = append(bytes.Repeat([]byte("\n"), len(lines)-1), lines[len(lines)-1]...)
	var pod corev1.Pod
	converted, err := yaml.YAMLToJSONStrict(data)
	if string(converted) == "null" { // A failed export would else drop a runtime class in silence.
		mistake("", "the pod template is empty", "fill it in, or leave it out")
	} else if err == nil {
		checkKeys("", converted, mistake)
	}
	if err == nil && len(mistakes) == 0 {
		err = yaml.UnmarshalStrict(data, &pod)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		mistake(wrong.Field, wrong.Field+" cannot take a value of the type "+wrong.Value, "write it as in a Pod's manifest")
	} else if err != nil {
		_, cause, _ := strings.Cut(err.Error(), ": ")
		mistake("", "this is no part of a Pod ("+cause+")", "write it as in a Pod's manifest, under metadata and spec")
	}
	checkValues(&pod, mistake)
	return &Template{labels: pod.Labels, spec: pod.Spec}, errors.Join(mistakes...)
}

func checkKeys(parent string, value json.RawMessage, mistake func(key, message, fix string)) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(value, &fields) // decoding the Pod reports what is no mapping
	var seen []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		key := yamlfile.Join(parent, name)
		i := slices.IndexFunc(open[parent], func(known string) bool { return strings.EqualFold(known, name) })
		switch {
		case i < 0:
			mistake(key, key+" is not for a pod template, which must not loosen the pod",
				"remove it; here it takes "+strings.Join(open[parent], ", "))
			continue
		case slices.Contains(seen, open[parent][i]):
			mistake(key, key+" is given twice", "merge the two")
		case open[yamlfile.Join(parent, open[parent][i])] != nil:
			checkKeys(open[parent][i], fields[name], mistake)
		}
		seen = append(seen, open[parent][i])
	}
}

func checkValues(pod *corev1.Pod, mistake func(key, message, fix string)) {
	if pod.Kind != "" && !strings.EqualFold(pod.Kind, "Pod") {
		mistake("kind", "the kind is "+pod.Kind, "write a Pod")
	}
	for _, name := range slices.Sorted(maps.Keys(pod.Labels)) {
		problems := append(validation.IsQualifiedName(name), validation.IsValidLabelValue(pod.Labels[name])...)
		if name == RunnerLabel || strings.HasPrefix(name, "batch.kubernetes.io/") || name == "job-name" || name == "controller-uid" {
			problems = append(problems, "sandboxrun or the cluster sets it")
		}
		if len(problems) > 0 {
			mistake("metadata.labels", fmt.Sprintf("the label %q cannot be used (%s)", name, problems[0]), "change or remove it")
		}
	}
	for name, ours := range map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH} {
		if value, set := pod.Spec.NodeSelector[name]; set && value != ours {
			mistake("spec.nodeSelector", fmt.Sprintf("%s is %s, but the image is made here, for %s", name, value, ours), "remove it")
		}
	}
}

// RuntimeClass returns the one that the template names, or "".
func (t *Template) RuntimeClass() string {
	if name := t.spec.RuntimeClassName; name != nil {
		return *name
	}
	return ""
}
