package pod

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/sandboxrun/sandboxrun/internal/wall"
)

// State is the latest that the cluster has said of one sandbox. Each object is nil until it is seen.
type State struct {
	Job *batchv1.Job
	Pod *corev1.Pod
	// Warning is the latest event of that type on either.
	Warning *corev1.Event
	// Deleted says that either is gone.
	Deleted bool
}

// Container returns the state of a container, which is empty until the kubelet reports it.
func (s State) Container(name string) corev1.ContainerState {
	for _, status := range s.containers() {
		if status.Name == name {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

func (s State) containers() []corev1.ContainerStatus {
	if s.Pod == nil {
		return nil
	}
	return slices.Concat(s.Pod.Status.InitContainerStatuses, s.Pod.Status.ContainerStatuses)
}

var (
	denial = regexp.MustCompile(`denied|is forbidden|is invalid`)
	// passing matches the denials that end by themselves.
	passing = regexp.MustCompile(`exceeded quota|status unknown for quota|serviceaccount "default" not found|pull QPS exceeded|` +
		`Operation cannot be fulfilled on resourcequotas`)
)

// Passes reports whether a refusal of the API's will end by itself, as a full quota does.
func Passes(message string) bool { return passing.MatchString(message) }

// Disrupted returns an error that wraps [wall.ErrDisrupted].
func Disrupted(cause string) error { return fmt.Errorf("%w: %s", wall.ErrDisrupted, cause) }

// Fault says why the sandbox cannot go on, if so. Unless it wraps [wall.ErrDisrupted], another try would end the same way.
func (s State) Fault() error {
	if err := s.refusal(); err != nil {
		return err
	}
	if cause := s.disruption(); cause != "" {
		return Disrupted(cause)
	}
	return nil
}

func (s State) refusal() error {
	w := s.Warning
	if s.Pod == nil && w != nil && w.Reason == "FailedCreate" && denial.MatchString(w.Message) && !Passes(w.Message) {
		return fmt.Errorf("the cluster does not admit the pod: %s: "+
			"correct what it names in --pod-template or in the cluster, or have 'sandboxrun cluster manifest' applied", w.Message)
	}
	for _, status := range s.containers() {
		waiting, ended := status.State.Waiting, status.State.Terminated
		switch {
		case waiting != nil && strings.Contains(waiting.Reason, "Image") && !Passes(waiting.Message):
			return fmt.Errorf("the node cannot pull the image (%s): %s: "+
				"nodes must reach the registry under that name, and --pod-template can give imagePullSecrets",
				waiting.Reason, waiting.Message)
		case waiting != nil && waiting.Reason == "CreateContainerConfigError":
			return fmt.Errorf("the node cannot make the container %s: %s", status.Name, waiting.Message)
		case ended != nil && ended.Reason == "StartError":
			return fmt.Errorf("the node cannot start the container %s: %s", status.Name, ended.Message)
		case ended != nil && status.Name == Isolate && ended.ExitCode == 2:
			return errors.New("the pod keeps its network: " + strings.TrimSpace(ended.Message))
		}
	}
	return nil
}

func (s State) disruption() string {
	if p := s.Pod; p != nil {
		for _, c := range p.Status.Conditions {
			if c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue {
				return c.Reason + ": " + c.Message
			}
		}
		switch {
		case p.DeletionTimestamp != nil:
			return "its pod was deleted"
		case p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded:
			return strings.TrimSpace("its pod has ended " + p.Status.Reason + " " + p.Status.Message)
		}
	}
	if s.Job != nil {
		for _, c := range s.Job.Status.Conditions {
			if c.Type == batchv1.JobFailed && c.Status == corev1.ConditionTrue {
				return c.Reason + ": " + c.Message
			}
		}
	}
	if s.Deleted {
		return "its Job or its pod was deleted"
	}
	return ""
}

// Why says what keeps a sandbox from starting, or is empty if nothing is known to.
func (s State) Why() string {
	switch w := s.Warning; {
	case s.Container(Sandbox).Running != nil || s.Container(Sandbox).Terminated != nil:
		return ""
	case s.Job != nil && s.Job.Spec.Suspend != nil && *s.Job.Spec.Suspend:
		return "its Job is suspended, as by a queue"
	case s.Pod == nil && w != nil:
		_, why, found := strings.Cut(w.Message, "is forbidden: ") // less the name, which is new for each try
		if found {
			return why
		}
		return w.Message
	case s.Pod == nil:
		return ""
	}
	for _, c := range s.Pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return c.Message
		}
	}
	if w := s.Warning; w != nil && w.InvolvedObject.Kind == "Pod" && w.Reason != "FailedScheduling" {
		return w.Message
	}
	return ""
}
