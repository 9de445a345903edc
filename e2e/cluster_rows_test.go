package e2e

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// podWeakening is a pod that only looks like a sandbox. Three things refuse it, each alone: the manifest's admission
// policy, the comparison with the request, which names the field, and the probes, on a cluster that lies to the runner.
type podWeakening struct {
	name string
	edit func(*corev1.PodSpec)
	// field is what the comparison names. trips has the probes that fail, unless the pod is not to be run.
	field, trips string
	// admitted marks what opens nothing to the namespace's other users, and so is left to the runner.
	admitted bool
}

func mountInSandbox(s *corev1.PodSpec, target string, source corev1.VolumeSource) {
	s.Volumes = append(s.Volumes, corev1.Volume{Name: "extra", VolumeSource: source})
	mount := corev1.VolumeMount{Name: "extra", MountPath: target, ReadOnly: true}
	s.Containers[0].VolumeMounts = append(s.Containers[0].VolumeMounts, mount)
}

func dropLimit(name corev1.ResourceName) func(*corev1.PodSpec) {
	return func(s *corev1.PodSpec) { delete(s.Containers[0].Resources.Limits, name) }
}

var podWeakenings = []podWeakening{
	{
		name: "keeps its interface", field: "initContainers[isolate] was removed", trips: "network.interfaces network.routes",
		edit: func(s *corev1.PodSpec) { s.InitContainers = s.InitContainers[1:] },
	},
	{
		name: "a sidecar", field: "containers[sidecar] was added", trips: "network.sockets",
		edit: func(s *corev1.PodSpec) {
			sidecar := *s.Containers[1].DeepCopy()
			sidecar.Name, sidecar.Command = "sidecar", []string{"/.sandboxrun/guest", "pod-await", "tidy"} // It listens.
			s.Containers = slices.Insert(s.Containers, 0, sidecar)
		},
	},
	{
		name: "a token", field: "volumes[extra] was added", trips: "filesystem.mounts secrets.credentials",
		edit: func(s *corev1.PodSpec) {
			mountInSandbox(s, "/var/run/secrets/token", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
				Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}},
			}})
		},
	},
	{
		name: "a host path", field: "volumeMounts[extra /mnt] was added", trips: "filesystem.mounts",
		edit: func(s *corev1.PodSpec) {
			mountInSandbox(s, "/mnt", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/srv"}})
		},
	},
	{name: "no CPU limit", field: "limits.cpu was removed", trips: "limits.cpu", edit: dropLimit(corev1.ResourceCPU)},
	{name: "no memory limit", field: "limits.memory was removed", edit: dropLimit(corev1.ResourceMemory)},
	{
		name: "a limit of 0", field: "limits.memory was changed",
		edit: func(s *corev1.PodSpec) {
			none := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("0Mi")}
			s.Containers[0].Resources = corev1.ResourceRequirements{Limits: none, Requests: none}
		},
	},
	{
		name: "more memory", field: "limits.memory was changed", trips: "limits.memory",
		edit: func(s *corev1.PodSpec) {
			s.Containers[0].Resources.Limits[corev1.ResourceMemory] = resource.MustParse("2Gi")
		},
	},
	{
		name: "more processes", field: "command was changed", trips: "limits.pids", admitted: true,
		edit: func(s *corev1.PodSpec) { s.Containers[0].Command[3] = "512" },
	},
	{
		name: "a writable root", field: "readOnlyRootFilesystem was changed", trips: "filesystem.root",
		edit: func(s *corev1.PodSpec) { s.Containers[0].SecurityContext.ReadOnlyRootFilesystem = new(false) },
	},
	{
		name: "an open log", field: "terminationMessagePath was changed", trips: "filesystem.mounts",
		edit: func(s *corev1.PodSpec) { s.Containers[0].TerminationMessagePath = corev1.TerminationMessagePathDefault },
	},
	{
		name: "a capability", field: "capabilities.add was added", trips: "identity.capabilities",
		edit: func(s *corev1.PodSpec) {
			s.Containers[0].SecurityContext.Capabilities.Add = []corev1.Capability{"NET_ADMIN"}
		},
	},
	{
		name: "a variable", field: "env was added", trips: "secrets.environment",
		edit: func(s *corev1.PodSpec) { s.Containers[0].Env = []corev1.EnvVar{{Name: "INJECTED", Value: "1"}} },
	},
	{
		name: "a variable for the runtime", field: "env was added",
		edit: func(s *corev1.PodSpec) { s.Containers[0].Env = s.InitContainers[0].Env },
	},
	{name: "root's group", field: "fsGroup was added", edit: func(s *corev1.PodSpec) { s.SecurityContext.FSGroup = new(int64(0)) }},
	{
		name: "the node's network", field: "hostNetwork was added",
		edit: func(s *corev1.PodSpec) { s.HostNetwork, s.SecurityContext.Sysctls = true, nil },
	},
	{
		name: "NET_ADMIN for a shell", field: "initContainers[isolate].command was changed",
		edit: func(s *corev1.PodSpec) { s.InitContainers[0].Command = []string{"sh"} },
	},
	{
		name: "more than NET_ADMIN", field: "initContainers[isolate].securityContext.capabilities.add was changed",
		edit: func(s *corev1.PodSpec) {
			s.InitContainers[0].SecurityContext.Capabilities.Add = []corev1.Capability{"NET_ADMIN", "SYS_ADMIN"}
		},
	},
	{
		name: "root", field: "runAsUser was added", trips: "identity.user filesystem.termination-log",
		edit: func(s *corev1.PodSpec) {
			s.Containers[0].SecurityContext.RunAsUser, s.Containers[0].SecurityContext.RunAsNonRoot = new(int64(0)), new(false)
		},
	},
	{
		name: "no seccomp", field: "seccompProfile.type was changed",
		edit: func(s *corev1.PodSpec) { s.SecurityContext.SeccompProfile.Type = corev1.SeccompProfileTypeUnconfined },
	},
}
