package evidence

// Kubernetes is the engine whose sandboxes are pods.
const Kubernetes = "kubernetes"

// A pod's own fixed places.
const (
	// Filter holds the seccomp program that the guest puts on itself.
	Filter = "/.sandboxrun/seccomp"
	// TerminationLog is a file of the node whose content reaches the pod's status.
	// It cannot be removed, so it lies in a directory that only root can enter.
	TerminationLog = "/.sandboxrun/sealed/termination-log"
	// Volume holds the sources of the binds, and Held the files that tasks share.
	// The sandbox's own container has neither.
	Volume = "/.sandboxrun/volume"
	Held   = "/.sandboxrun/held"
)

// PodNote is in the report of a pod.
const PodNote = "The sandbox is a container of a pod. Its process limit is RLIMIT_NPROC, which counts all that its user runs " +
	"on the node, so that user was drawn at random for this pod. Its termination log is mounted where it cannot reach it. " +
	"Its CPU weight follows its request, and to exceed the memory limit ends the whole sandbox."
