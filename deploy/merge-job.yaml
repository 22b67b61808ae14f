# Merges what shards-job.yaml wrote, and succeeds if the gates pass. Fill IMAGE and START_AT with the same values.
apiVersion: batch/v1
kind: Job
metadata:
  name: inferlab-${START_AT}-merge
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: merge
          image: ${IMAGE}
          workingDir: /results/${START_AT}
          command: [sh, -c, "exec inferlab merge shard-* --out merged"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: results, mountPath: /results}
      volumes:
        - name: results
          persistentVolumeClaim: {claimName: inferlab-results}
