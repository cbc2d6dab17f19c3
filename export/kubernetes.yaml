# Training on two workers: kubectl apply -f export/kubernetes.yaml. See docs/scaling.md.
apiVersion: v1
kind: Service
metadata:
  name: rewardsim
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: rewardsim
  ports:
    - port: 2222
---
# Workers do not authenticate connections, so only the job's own pods may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rewardsim
spec:
  podSelector:
    matchLabels: {job-name: rewardsim}
  ingress:
    - from:
        - podSelector:
            matchLabels: {job-name: rewardsim}
---
# Only the chief uses it, but the pods of one job all mount the same volumes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rewardsim-runs
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rewardsim
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 20
  template:
    spec:
      subdomain: rewardsim
      # When one worker fails the others exit. All are then restarted, and the run resumes.
      restartPolicy: OnFailure
      securityContext: {fsGroup: 1000}
      containers:
        - name: train
          # Built from the Dockerfile, and pushed to your cluster's registry.
          image: rewardsim-tf
          imagePullPolicy: IfNotPresent
          args: [train, rotation, --out, runs/rotation]
          env:
            - name: WORKER
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: TF_CONFIG
              value: >-
                {"cluster": {"worker": ["rewardsim-0.rewardsim:2222", "rewardsim-1.rewardsim:2222"]},
                "task": {"type": "worker", "index": $(WORKER)}}
          resources:
            requests: {cpu: 2, memory: 4Gi}
          volumeMounts:
            - {name: runs, mountPath: /data}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: rewardsim-runs}
