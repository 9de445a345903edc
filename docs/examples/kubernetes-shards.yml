# Runs a batch as four shards inside the cluster. docs/kubernetes.md describes it.
# The runners have a namespace of their own, since that of the sandboxes admits nothing else.
apiVersion: v1
kind: ServiceAccount
metadata: {name: runner, namespace: agents}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: runner, namespace: sandboxrun}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxrun}
subjects:
  - {kind: ServiceAccount, name: runner, namespace: agents}
---
apiVersion: batch/v1
kind: Job
metadata: {name: shards, namespace: agents}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A shard that was killed or interrupted resumes from its --out.
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      # A task failed, the input is bad, or a sandbox was refused.
      - {action: FailIndex, onExitCodes: {operator: In, values: [1, 2, 125]}}
  podReplacementPolicy: Failed
  template:
    spec:
      serviceAccountName: runner
      restartPolicy: Never
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: runner
          # Yours: a release of sandboxrun, with git and npm.
          image: registry.example.com/team/runner
          workingDir: /work
          command:
            - sh
            - -c
            - >-
              exec sandboxrun batch tasks.yaml --policy sandboxrun.yaml
              --engine kubernetes --namespace sandboxrun --jobs 100
              --shard "$((JOB_COMPLETION_INDEX + 1))/4" --out "shard-$JOB_COMPLETION_INDEX"
          env:
            - {name: HOME, value: /home/runner}
            - {name: DOCKER_CONFIG, value: /registry}
            - {name: SANDBOXRUN_REGISTRY, value: registry.example.com/team/sandboxes}
            - {name: ANTHROPIC_API_KEY, valueFrom: {secretKeyRef: {name: model, key: key}}}
          resources:
            requests: {cpu: 1, memory: 1Gi}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: home, mountPath: /home/runner}
            - {name: registry, mountPath: /registry}
      volumes:
        # ReadWriteMany. It holds the task file, the policy and the workdirs, and gets the results.
        - {name: work, persistentVolumeClaim: {claimName: batch}}
        - {name: home, emptyDir: {}}
        - name: registry
          secret: {secretName: registry, items: [{key: .dockerconfigjson, path: config.json}]}
