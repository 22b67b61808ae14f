# One shard for each pod. Fill IMAGE, SHARDS and START_AT (Unix seconds) with envsubst.
# It needs the ConfigMap inferlab-spec, and a ReadWriteMany claim inferlab-results.
# When it has ended, merge-job.yaml merges the shards' folders. See docs/shards.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: inferlab-${START_AT}
spec:
  completionMode: Indexed
  completions: ${SHARDS}
  parallelism: ${SHARDS}
  # A second attempt would miss the timetable, and one shard's failed requests must not end the others.
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: inferlab
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: inferlab
      containers:
        - name: shard
          image: ${IMAGE}
          args:
            - run
            - /spec/spec.yaml
            - --shard=auto/${SHARDS}
            - --start-at=${START_AT}
            - --out=/results/${START_AT}/shard-{shard}
          # API keys and HF_TOKEN.
          envFrom:
            - secretRef: {name: inferlab-env, optional: true}
          # No CPU limit: a throttled client sends late.
          resources:
            requests: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spec, mountPath: /spec, readOnly: true}
            - {name: results, mountPath: /results}
      volumes:
        - name: spec
          configMap: {name: inferlab-spec}
        - name: results
          persistentVolumeClaim: {claimName: inferlab-results}
