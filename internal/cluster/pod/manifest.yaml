# A namespace that is only for sandboxes. Nothing here runs.
apiVersion: v1
kind: Namespace
metadata:
  name: "NAMESPACE"
  labels:
    # No lower level allows NET_ADMIN. The admission policy below takes its place.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sandboxrun-NAMESPACE
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
  variables:
    - name: pod
      expression: "object.kind == 'Job' ? dyn(object).spec.template : dyn(object)"
    - name: spec
      expression: variables.pod.spec
    - name: containers
      expression: variables.spec.?initContainers.orValue([]) + variables.spec.containers
  validations:
    - message: a sandbox has the containers isolate, fill, sandbox and keeper, and no other
      expression: >-
        variables.spec.?initContainers.orValue([]).map(c, c.name) == ['isolate', 'fill']
        && variables.spec.containers.map(c, c.name) == ['sandbox', 'keeper']
        && !has(variables.spec.ephemeralContainers)
    - message: a sandbox shares no namespace with its node, and no processes between containers
      expression: >-
        !variables.spec.?hostNetwork.orValue(false) && !variables.spec.?hostPID.orValue(false)
        && !variables.spec.?hostIPC.orValue(false) && !variables.spec.?shareProcessNamespace.orValue(false)
    - message: a sandbox has no token, no device, and no volume but an emptyDir
      expression: >-
        !variables.spec.?automountServiceAccountToken.orValue(true) && !has(variables.spec.resourceClaims)
        && variables.spec.?volumes.orValue([]).all(v, has(v.emptyDir))
    - message: a sandbox has a deadline and is never restarted
      expression: >-
        has(variables.spec.activeDeadlineSeconds) && variables.spec.restartPolicy == 'Never'
        && variables.containers.all(c, !has(c.restartPolicy))
    - message: a sandbox has no annotation that is known to add a network, a device or a runtime option
      expression: >-
        variables.pod.?metadata.?annotations.orValue({}).all(name,
        !name.matches('cni|k8s.ovn.org|cdi.k8s.io|apparmor|seccomp|containerd|cri-o|gvisor|katacontainers'))
    - message: a sandbox's user is not root, and it keeps the runtime's seccomp profile and labels
      expression: >-
        [variables.spec.securityContext].all(s,
        s.?runAsNonRoot.orValue(false) && s.?runAsUser.orValue(0) > 0 && s.?runAsGroup.orValue(0) > 0
        && s.?seccompProfile.?type.orValue('') == 'RuntimeDefault'
        && !has(s.supplementalGroups) && !has(s.fsGroup)
        && !has(s.seLinuxOptions) && !has(s.appArmorProfile) && !has(s.windowsOptions)
        && s.?sysctls.orValue([]).all(k, k.name == 'net.ipv4.ip_unprivileged_port_start'))
    - message: each container has a read-only root, drops all capabilities and cannot gain privileges
      expression: >-
        variables.containers.all(c, has(c.securityContext) && [c.securityContext].all(s,
        s.?readOnlyRootFilesystem.orValue(false) && !s.?allowPrivilegeEscalation.orValue(true) && !s.?privileged.orValue(false)
        && s.?capabilities.?drop.orValue([]) == ['ALL']
        && !has(s.procMount) && !has(s.seccompProfile) && !has(s.seLinuxOptions) && !has(s.appArmorProfile)
        && !has(s.windowsOptions) && !has(s.runAsGroup)))
    - message: only the container isolate is root or has a capability, which is NET_ADMIN, and it has no volume
      expression: >-
        variables.containers.all(c, [c.securityContext].all(s, c.name == 'isolate'
        ? s.capabilities.?add.orValue([]) == ['NET_ADMIN'] && !has(c.volumeMounts)
        : !has(s.capabilities.add) && !has(s.runAsUser) && !has(s.runAsNonRoot)))
    - message: each container runs the guest, from an image that is named by its digest
      expression: >-
        variables.containers.all(c, c.image.contains('@sha256:') && !has(c.args) && has(c.command)
        && c.command[0] == '/.sandboxrun/guest'
        && (c.name == 'isolate' ? c.command == ['/.sandboxrun/guest', 'pod-isolate'] : c.command[1] == 'pod-await'))
    - message: each container has limits on its CPU and memory, and requests no less
      expression: >-
        variables.containers.all(c, has(c.resources.limits) && has(c.resources.requests)
        && c.resources.limits.all(r, r in ['cpu', 'memory', 'ephemeral-storage'])
        && ['cpu', 'memory'].all(r, r in c.resources.limits && r in c.resources.requests
        && c.resources.limits[r] == c.resources.requests[r] && c.resources.limits[r] != '0'))
    - message: each container's termination log is in the directory that only root can enter
      expression: variables.containers.all(c, c.terminationMessagePath == '/.sandboxrun/sealed/termination-log')
    - message: no container has a port, a probe, a hook, a stream to attach to, or a variable but the two addresses that isolate compares
      expression: >-
        variables.containers.all(c, !has(c.ports) && !has(c.lifecycle) && !has(c.livenessProbe) && !has(c.readinessProbe)
        && !has(c.startupProbe) && !c.?stdin.orValue(false) && !has(c.envFrom) && !has(c.volumeDevices)
        && c.?env.orValue([]).all(e, c.name == 'isolate' && e.name in ['POD_IP', 'NODE_IP']
        && e.?valueFrom.?fieldRef.?fieldPath.orValue('') == (e.name == 'POD_IP' ? 'status.podIP' : 'status.hostIP'))
        && c.?volumeMounts.orValue([]).all(m, !has(m.mountPropagation)))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sandboxrun-NAMESPACE
spec:
  policyName: sandboxrun-NAMESPACE
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "NAMESPACE"}
---
# A second wall. Each pod removes its own interface, and the probes prove that.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all, namespace: "NAMESPACE"}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# All that a runner needs. Whoever has it can enter any sandbox of the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandboxrun, namespace: "NAMESPACE"}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, list, watch]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sandboxrun, namespace: "NAMESPACE"}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sandboxrun, namespace: "NAMESPACE"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxrun}
subjects:
  - {kind: ServiceAccount, name: sandboxrun, namespace: "NAMESPACE"}
