// Package pod says what a sandbox is in Kubernetes' terms: the Job that we ask for, what a user may
// add to it, what the cluster may change in it, and what its status means. It contacts nothing.
package pod

import (
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// The containers, in the order of their start. Each runs the guest.
const (
	// Isolate removes the pod's interfaces. It alone is root, and it gets no file and no stream.
	Isolate = "isolate"
	// Fill receives the files.
	Fill = "fill"
	// Sandbox is the only one in which anything of the user's runs.
	Sandbox = "sandbox"
	// Keeper holds the sandbox's stream, measures its files, and gives them back when it has ended.
	Keeper = "keeper"
)

// RunnerLabel holds the id of the runner that made a Job or a pod.
const RunnerLabel = "sandboxrun/runner"

const (
	// MaxQueue is how long a Job may wait for room.
	MaxQueue = 12 * time.Hour
	// transfers is how long a pod may live beyond its time limit, to pull its image and move its files.
	transfers = time.Hour
	// linger is how long the objects of a runner that was killed outlive their pod.
	linger = 30 * time.Second

	keeperMilliCPUs = 250
	keeperMemory    = 128 << 20

	volume = "files"
)

// Request is what sets one Job apart from another.
type Request struct {
	Name, Runner, Run string
	// Image is the sandbox's. FillImage also has the files that tasks share.
	Image, FillImage string
	Args             []string
	UID, GID         int
	Limits           evidence.Limits
	// Mounts have sources that are relative to the volume.
	Mounts []wall.Bind
	// Returned names the directories of the volume that come back.
	Returned []string
	Template *Template
}

// NewUID draws a user for one pod, since the process limit counts by user. Some archive formats have six digits for it.
func NewUID() int { return 200_000 + rand.IntN(800_000) }

// Job returns the Job of one sandbox. It spells out the API's defaults, so that [Compare] need know none.
func (r Request) Job() *batchv1.Job {
	labels := map[string]string{"app.kubernetes.io/name": "sandboxrun", RunnerLabel: r.Runner}
	maps.Copy(labels, r.Template.labels)
	// An autoscaler that moves a pod throws its work away.
	stay := map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
	life := r.Limits.Timeout + transfers

	spec := *r.Template.spec.DeepCopy()
	spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH}
	maps.Copy(spec.NodeSelector, r.Template.spec.NodeSelector)
	spec.InitContainers = []corev1.Container{r.isolate(), r.fill()}
	spec.Containers = []corev1.Container{r.sandbox(), r.keeper()}
	spec.Volumes = []corev1.Volume{
		{Name: volume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
		inMemory("tmp", r.Limits.Tmp), inMemory("shm", r.Limits.Shm),
	}
	spec.SecurityContext = &corev1.PodSecurityContext{
		RunAsUser: new(int64(r.UID)), RunAsGroup: new(int64(r.GID)), RunAsNonRoot: new(true),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		// The API also refuses this on a pod that has the node's network.
		Sysctls: []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"}},
	}
	spec.Hostname = evidence.Hostname
	spec.DNSPolicy = corev1.DNSNone
	spec.DNSConfig = &corev1.PodDNSConfig{Nameservers: []string{"127.0.0.1"}}
	spec.AutomountServiceAccountToken = new(false)
	spec.EnableServiceLinks = new(false)
	spec.RestartPolicy = corev1.RestartPolicyNever
	spec.TerminationGracePeriodSeconds = new(int64(1))
	spec.ActiveDeadlineSeconds = seconds(life)

	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: r.Name, Labels: labels, Annotations: map[string]string{"sandboxrun/run": r.Run}},
		Spec: batchv1.JobSpec{
			BackoffLimit: new(int32(0)), ActiveDeadlineSeconds: seconds(life + MaxQueue),
			TTLSecondsAfterFinished: new(int32(linger.Seconds())),
			Template:                corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: stay}, Spec: spec},
		},
	}
}

func seconds(d time.Duration) *int64 { return new(min(int64(d.Seconds()), math.MaxInt32)) }

func inMemory(name string, size int64) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{
		Medium: corev1.StorageMediumMemory, SizeLimit: resource.NewQuantity(size, resource.BinarySI),
	}}}
}

func container(name, image string, milliCPUs, memory int64, args ...string) corev1.Container {
	limits := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(milliCPUs, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(memory, resource.BinarySI),
	}
	return corev1.Container{
		Name: name, Image: image, ImagePullPolicy: corev1.PullIfNotPresent,
		Command:                append([]string{evidence.Guest}, args...),
		Resources:              corev1.ResourceRequirements{Limits: limits, Requests: limits.DeepCopy()},
		TerminationMessagePath: evidence.TerminationLog, TerminationMessagePolicy: corev1.TerminationMessageReadFile,
		SecurityContext: &corev1.SecurityContext{
			ReadOnlyRootFilesystem: new(true), AllowPrivilegeEscalation: new(false),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

func (r Request) milliCPUs() int64 { return int64(math.Round(r.Limits.CPUs * 1000)) }

// initContainer gets what the other two have together, which adds nothing to the pod's request.
func (r Request) initContainer(name, image string, args ...string) corev1.Container {
	return container(name, image, r.milliCPUs()+keeperMilliCPUs, r.Limits.Memory+keeperMemory, args...)
}

func (r Request) isolate() corev1.Container {
	c := r.initContainer(Isolate, r.Image, "pod-isolate")
	c.SecurityContext.RunAsUser = new(int64(0))
	c.SecurityContext.RunAsNonRoot = new(false)
	c.SecurityContext.Capabilities.Add = []corev1.Capability{"NET_ADMIN"}
	c.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	field := func(path string) *corev1.EnvVarSource {
		return &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}}
	}
	c.Env = []corev1.EnvVar{{Name: "POD_IP", ValueFrom: field("status.podIP")}, {Name: "NODE_IP", ValueFrom: field("status.hostIP")}}
	return c
}

// Subcommands names what the guest awaits a stream for, in each container that takes one.
var Subcommands = map[string]string{Fill: "pod-fill", Sandbox: "pod-confine", Keeper: "pod-keep"}

func (r Request) fill() corev1.Container {
	c := r.initContainer(Fill, r.FillImage, "pod-await", Subcommands[Fill])
	c.VolumeMounts = []corev1.VolumeMount{{Name: volume, MountPath: evidence.Volume}}
	return c
}

func (r Request) sandbox() corev1.Container {
	args := slices.Concat([]string{"pod-await", Subcommands[Sandbox], strconv.FormatInt(r.Limits.Pids, 10)}, r.Args)
	c := container(Sandbox, r.Image, r.milliCPUs(), r.Limits.Memory, args...)
	c.VolumeMounts = []corev1.VolumeMount{{Name: "tmp", MountPath: "/tmp"}, {Name: "shm", MountPath: "/dev/shm"}}
	for _, m := range r.Mounts {
		c.VolumeMounts = append(c.VolumeMounts,
			corev1.VolumeMount{Name: volume, SubPath: m.Source, MountPath: m.Target, ReadOnly: !m.Writable})
	}
	return c
}

func (r Request) keeper() corev1.Container {
	args := slices.Concat([]string{"pod-await", Subcommands[Keeper], strconv.FormatInt(r.Limits.Disk, 10)}, r.Returned)
	c := container(Keeper, r.Image, keeperMilliCPUs, keeperMemory, args...)
	c.VolumeMounts = []corev1.VolumeMount{{Name: volume, MountPath: evidence.Volume}}
	return c
}
